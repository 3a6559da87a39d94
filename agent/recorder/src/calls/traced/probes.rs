//! Probes, and the receives of the messages that they have taken.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::CallId;
use whyhang_trace::{
    ANY, Envelope, Event, Form, PROC_NULL, Probe, Receive, SiteId, UNKNOWN, Untracked,
};

use super::halves::Half;
use super::{TracedCall, update, write};
use crate::tracing::buffers::RECEIVED;
use crate::tracing::objects::{Detail, Key, Origin};
use crate::tracing::{Tracer, with_tracer};

impl TracedCall<'_, '_> {
    pub(super) fn probe(&mut self, polls: bool, takes: bool) -> Option<c_int> {
        let (half, wildcard) = (self.half(0, 0, 2), self.wildcard.ordinal);
        let message_at = 3 + usize::from(polls);
        let write = |tracer: &mut Tracer, site| {
            let (from, has_message) = (half.envelope(tracer, wildcard), half.peer != PROC_NULL);
            let message = (takes && has_message).then(|| tracer.requests.next_id());
            let probe = Probe {
                site,
                polls,
                from,
                message: message.unwrap_or(0),
                wildcard,
            };
            tracer.write(Event::Probe(probe));
            Some(probe)
        };
        let written = match polls {
            true => None,
            false => Some(
                self.site()
                    .and_then(|it| with_tracer(|tracer| write(tracer, it)))?,
            ),
        };
        let (code, status) = self.run_matching(message_at + usize::from(takes), &half);
        if polls && code == 0 && self.output(3) == 0 {
            self.note_empty_poll();
            return Some(code);
        }
        let Some(site) = written.map(|probe| probe.site).or_else(|| self.site()) else {
            return Some(code);
        };
        let ends_call = !polls;
        with_tracer(|tracer| {
            if code != 0 {
                tracer.write_rare(Event::Failed { site, ends_call });
                return Some(());
            }
            let Probe { message, from, .. } = written.or_else(|| write(tracer, site))?;
            tracer.write(Event::Matched(status));
            if ends_call {
                tracer.write(Event::Return);
            }
            if takes {
                let key = Key::of_message(self.call.handle_at(message_at));
                let (id, communicator) = (message, from.communicator);
                let detail = Detail::Message { id, communicator };
                tracer.objects.remove(key);
                (tracer.objects).insert(key, UNKNOWN, Origin::default(), detail)?;
            }
            Some(())
        });
        Some(code)
    }

    pub(super) fn opaque(&mut self) -> Option<c_int> {
        let (site, index) = (self.site()?, self.call.symbol.index());
        match index {
            _ if index == CallId::Mrecv as usize => self.receive_matched(site, Form::Blocking),
            _ if index == CallId::Imrecv as usize => self.receive_matched(site, Form::Immediate),
            _ if index == CallId::Buffer_detach as usize => {
                write(Event::DetachBuffer { site });
                Some(self.run_blocking(site))
            }
            _ => {
                update(|tracer| tracer.note_untracked(site, Untracked::Call));
                None
            }
        }
    }

    /// That of `MPI_MESSAGE_NO_PROC` is written as a receive from `MPI_PROC_NULL`.
    fn receive_matched(&mut self, site: SiteId, form: Form) -> Option<c_int> {
        let key = Key::of_message(self.call.handle_at(3));
        let (message, nobody) = with_tracer(|tracer| {
            Some(match tracer.objects.get(key).map(|object| &object.detail) {
                Some(&Detail::Message {
                    id: 0,
                    communicator,
                }) => (0, Some(communicator)),
                Some(&Detail::Message { id, .. }) => {
                    tracer.objects.remove(key);
                    (id, None)
                }
                _ => (UNKNOWN, None),
            })
        })?;
        let half = Half {
            address: self.call.arguments.word(0) as i64,
            elements: self.elements(1),
            communicator: 0,
            peer: nobody.map_or(ANY, |_| PROC_NULL),
            tag: ANY,
        };
        let data = self.data(half.elements);
        let event = |request| match nobody {
            None => Event::ReceiveMatched {
                site,
                message,
                data,
                request,
            },
            Some(communicator) => Event::Receive(Receive {
                site,
                form,
                from: Envelope {
                    communicator,
                    peer: PROC_NULL,
                    tag: ANY,
                },
                data,
                request,
                wildcard: 0,
            }),
        };
        if form == Form::Blocking {
            update(|tracer| {
                tracer.write_rare(event(0));
                half.check(tracer, site, RECEIVED);
            });
            return Some(match nobody {
                Some(_) => self.run_receiving(site, 4, &half),
                None => self.run_blocking(site),
            });
        }
        Some(self.run_then(site, |traced| {
            traced.add_request(site, 4, form, &|tracer, request| {
                tracer.write_rare(event(request.id));
                request.expected = nobody.map(|_| half.expected());
                request.buffers[RECEIVED] = half.buffer(tracer, site);
            });
        }))
    }
}
