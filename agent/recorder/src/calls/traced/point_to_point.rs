//! Sends, receives and probes.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{self, CallForm, CallId};
use whyhang_trace::{
    ANY, Envelope, Event, Exchange, Form, INVALID, ObjectKind, PROC_NULL, Probe, Receive, Send,
    SendMode, SiteId, Status, UNKNOWN, Untracked,
};

use super::{TracedCall, end_call, update, write};
use crate::library::Implementation;
use crate::sys::Pointer;
use crate::tracing::buffers::{Buffer, RECEIVED, SENT};
use crate::tracing::objects::{Detail, Key, Origin};
use crate::tracing::{Tracer, with_tracer};

/// One direction of a call, before its handles have been looked up.
#[derive(Clone, Copy)]
struct Half {
    address: i64,
    elements: (i64, u64),
    communicator: u64,
    /// As the library gets them, so a forced source is not `ANY`.
    peer: i32,
    tag: i32,
}

impl Half {
    #[inline(always)]
    fn envelope(&self, tracer: &Tracer, wildcard: u64) -> Envelope {
        Envelope {
            communicator: (tracer.objects).id(ObjectKind::Communicator, self.communicator),
            peer: if wildcard == 0 { self.peer } else { ANY },
            tag: self.tag,
        }
    }

    #[inline(always)]
    fn buffer(&self, tracer: &mut Tracer, site: SiteId) -> Option<Buffer> {
        (self.peer != PROC_NULL).then_some(())?;
        tracer.buffer(site, |tracer, layout| {
            tracer.add_to(layout, self.address, self.elements)
        })
    }

    /// For a call that blocks.
    #[inline(always)]
    fn check(&self, tracer: &mut Tracer, site: SiteId, side: usize) {
        if tracer.pending.concern(side) {
            let buffer = self.buffer(tracer, site);
            tracer.check_buffer(site, buffer.as_ref(), side);
        }
    }

    #[inline(always)]
    fn expected(&self) -> Status {
        Status {
            source: self.peer,
            tag: self.tag,
        }
    }
}

fn form_of(form: CallForm) -> Form {
    match form {
        CallForm::Blocking => Form::Blocking,
        CallForm::Immediate => Form::Immediate,
        CallForm::Persistent => Form::Persistent,
    }
}

impl TracedCall<'_, '_> {
    #[inline(always)]
    pub(super) fn rank(&self, at: usize) -> i32 {
        match self.int(at) {
            rank @ 0.. => rank,
            rank if rank == self.call.abi.null_process => PROC_NULL,
            rank if self.call.abi.is_any_source(rank) => ANY,
            _ => INVALID,
        }
    }

    /// From the positions of a buffer, which has its count and datatype after it, and of a peer,
    /// which has its tag after it.
    #[inline(always)]
    fn half(&self, buffer: usize, peer: usize, communicator: usize) -> Half {
        Half {
            address: self.call.arguments.word(buffer) as i64,
            elements: self.elements(buffer + 1),
            communicator: self.call.handle(communicator),
            peer: self.rank(peer),
            tag: match self.int(peer + 1) {
                tag @ 0.. => tag,
                tag if tag == self.call.abi.constants().any_tag => ANY,
                _ => INVALID,
            },
        }
    }

    pub(super) fn send(&mut self, mode: calls::SendMode, form: CallForm) -> Option<c_int> {
        let (site, half) = (self.site()?, self.half(0, 3, 5));
        let (data, form) = (self.data(half.elements), form_of(form));
        let mode = match mode {
            calls::SendMode::Standard => SendMode::Standard,
            calls::SendMode::Synchronous => SendMode::Synchronous,
            calls::SendMode::Buffered => SendMode::Buffered,
            calls::SendMode::Ready => SendMode::Ready,
        };
        let write = |tracer: &mut Tracer, request| {
            let to = half.envelope(tracer, 0);
            tracer.write(Event::Send(Send {
                site,
                mode,
                form,
                to,
                data,
                request,
            }));
        };
        if form == Form::Blocking {
            update(|tracer| {
                write(tracer, 0);
                half.check(tracer, site, SENT);
            });
            return Some(self.run_blocking(site));
        }
        Some(self.run_then(site, |traced| {
            traced.add_request(site, 6, form, |tracer, request| {
                write(tracer, request.id);
                request.buffers[SENT] = half.buffer(tracer, site);
            });
        }))
    }

    pub(super) fn receive(&mut self, form: CallForm) -> Option<c_int> {
        let (site, half) = (self.site()?, self.half(0, 3, 5));
        let (data, form) = (self.data(half.elements), form_of(form));
        let wildcard = self.wildcard.ordinal;
        let write = |tracer: &mut Tracer, request| {
            let from = half.envelope(tracer, wildcard);
            tracer.write(Event::Receive(Receive {
                site,
                form,
                from,
                data,
                request,
                wildcard,
            }));
        };
        if form == Form::Blocking {
            update(|tracer| {
                write(tracer, 0);
                half.check(tracer, site, RECEIVED);
            });
            return Some(self.run_receiving(site, 6, &half));
        }
        Some(self.run_then(site, |traced| {
            traced.add_request(site, 6, form, |tracer, request| {
                write(tracer, request.id);
                request.expected = Some(half.expected());
                request.buffers[RECEIVED] = half.buffer(tracer, site);
            });
        }))
    }

    pub(super) fn exchange(&mut self, source: usize, blocks: bool) -> Option<c_int> {
        let (site, replaces) = (self.site()?, source == 5);
        let outgoing = self.half(0, 3, source + 2);
        let incoming = self.half(if replaces { 0 } else { 5 }, source, source + 2);
        let (sent, received) = (self.data(outgoing.elements), self.data(incoming.elements));
        let wildcard = self.wildcard.ordinal;
        let write = |tracer: &mut Tracer, request| {
            tracer.write(Event::Exchange(Exchange {
                site,
                to: outgoing.envelope(tracer, 0),
                sent,
                from: incoming.envelope(tracer, wildcard),
                received,
                request,
                wildcard,
            }));
            let mut buffers = [None, incoming.buffer(tracer, site)];
            if !replaces || buffers[RECEIVED].is_none() {
                buffers[SENT] = outgoing.buffer(tracer, site);
            }
            if tracer.check_halves(site, &buffers) {
                buffers[SENT] = None;
            }
            buffers
        };
        if blocks {
            update(|tracer| {
                for (side, buffer) in write(tracer, 0).iter().enumerate() {
                    tracer.check_buffer(site, buffer.as_ref(), side);
                }
            });
            return Some(self.run_receiving(site, source + 3, &incoming));
        }
        let has_true_status = self.call.abi.implementation == Implementation::OpenMpi;
        Some(self.run_then(site, |traced| {
            traced.add_request(site, source + 3, Form::Immediate, |tracer, request| {
                request.buffers = write(tracer, request.id);
                request.expected = Some(incoming.expected());
                request.has_true_status = has_true_status;
            });
        }))
    }

    /// The program may fill and read single partitions at any time, so the buffer is not checked.
    pub(super) fn make_partitioned(&mut self) -> Option<c_int> {
        let (site, half) = (self.site()?, self.half(0, 4, 6));
        let (partitions, count) = (self.int(1).max(0), self.call.arguments.word(2) as i64);
        let data = self.data((count.saturating_mul(partitions.into()), self.call.handle(3)));
        let form = Form::Partitioned {
            partitions: partitions as u32,
        };
        let sends = self.call.symbol.index() == CallId::Psend_init as usize;
        Some(self.run_then(site, |traced| {
            traced.add_request(site, 8, form, |tracer, added| {
                let (envelope, request) = (half.envelope(tracer, 0), added.id);
                added.expected = (!sends).then_some(half.expected());
                tracer.write_rare(match sends {
                    true => Event::Send(Send {
                        site,
                        mode: SendMode::Standard,
                        form,
                        to: envelope,
                        data,
                        request,
                    }),
                    false => Event::Receive(Receive {
                        site,
                        form,
                        from: envelope,
                        data,
                        request,
                        wildcard: 0,
                    }),
                });
            });
        }))
    }

    /// Runs a call that finds a message, and says which that was if it has.
    #[inline(always)]
    fn run_matching(&mut self, status: usize, half: &Half) -> (c_int, Status) {
        let (abi, mut own_status) = (self.call.abi, [0u64; 4]);
        if half.peer == PROC_NULL || (half.peer != ANY && half.tag != ANY) {
            return (self.call.record_any(), half.expected());
        }
        if self.call.arguments.word(status) == abi.status_ignore {
            (self.call.arguments).set(status, own_status.as_mut_ptr() as usize);
        }
        let status = Pointer(self.call.arguments.word(status));
        let code = self.call.record_any();
        let [source, tag] = abi.source_and_tag(status);
        (code, Status { source, tag })
    }

    #[inline(always)]
    fn run_receiving(&mut self, site: SiteId, status: usize, half: &Half) -> c_int {
        let (code, status) = self.run_matching(status, half);
        update(|tracer| {
            if code == 0 {
                tracer.write(Event::Matched(status));
            }
            end_call(tracer, site, code);
        });
        code
    }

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
            traced.add_request(site, 4, form, |tracer, request| {
                tracer.write_rare(event(request.id));
                request.expected = nobody.map(|_| half.expected());
                request.buffers[RECEIVED] = half.buffer(tracer, site);
            });
        }))
    }
}
