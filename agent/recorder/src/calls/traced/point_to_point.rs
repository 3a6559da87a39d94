//! Sends and receives.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{self, CallForm, CallId};
use whyhang_trace::{Event, Exchange, Form, Receive, Send, SendMode};

use super::{TracedCall, update};
use crate::library::Implementation;
use crate::tracing::Tracer;
use crate::tracing::buffers::{RECEIVED, SENT};

fn form_of(form: CallForm) -> Form {
    match form {
        CallForm::Blocking => Form::Blocking,
        CallForm::Immediate => Form::Immediate,
        CallForm::Persistent => Form::Persistent,
    }
}

impl TracedCall<'_, '_> {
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
            traced.add_request(site, 6, form, &|tracer, request| {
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
            traced.add_request(site, 6, form, &|tracer, request| {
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
            traced.add_request(site, source + 3, Form::Immediate, &|tracer, request| {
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
            traced.add_request(site, 8, form, &|tracer, added| {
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
}
