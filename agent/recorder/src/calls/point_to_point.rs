//! Sends, receives and probes.
//!
//! A blocking send is counted before it can arrive, and a receive after it has returned. So
//! whenever an agent looks, the counts err toward a message being under way.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CallForm, SendMode};
use whyhang_recorder_abi::layout::{ANY, MpiObject, Operation};

use super::call::MpiCall;
use crate::record::with_state;
use crate::sys::Pointer;

impl MpiCall<'_> {
    #[inline(always)]
    fn outgoing(&self, mode: SendMode) -> Operation {
        let (peer, tag) = (self.arguments.int(3), self.arguments.int(4));
        let flags = match mode {
            SendMode::Synchronous => Operation::SYNCHRONOUS,
            SendMode::Buffered => Operation::BUFFERED,
            SendMode::Standard | SendMode::Ready => 0,
        };
        let (kind, bytes) = match peer {
            0.. => (Operation::SEND, self.bytes(1)),
            _ => (Operation::LOCAL, 0),
        };
        Operation {
            peer,
            tag,
            flags,
            bytes,
            ..self.operation(kind)
        }
    }

    /// From a source and the tag after it. A receive has its count and datatype before them.
    #[inline(always)]
    fn incoming(&self, kind: u32, source: usize) -> Operation {
        let tag = self.arguments.int(source + 1).max(ANY);
        match self.abi.source(self.arguments.int(source)) {
            Some(peer) => Operation {
                peer,
                tag,
                bytes: match source {
                    0 => 0,
                    // `MPI_Sendrecv_replace` has one buffer.
                    5 => self.bytes(1),
                    _ => self.bytes(source - 2),
                },
                ..self.operation(kind)
            },
            None => self.operation(Operation::LOCAL),
        }
    }

    /// Makes `operation` what the call waits for.
    #[inline(always)]
    pub fn begin(&mut self, place: usize, mut operation: Operation, object: u64) {
        with_state(
            #[inline(always)]
            |state| {
                state.bind(&mut operation, object);
                state.start(&mut operation);
                Some(())
            },
        );
        self.thread.slot().operations[place] = operation;
    }

    /// Runs a call that returns a request. Nobody is blocked by a thread that is in such a call,
    /// so all can be noted afterwards.
    #[inline(always)]
    fn post(&mut self, form: CallForm, describe: impl Fn(&Self) -> Operation) -> c_int {
        let code = self.run();
        if code != 0 {
            return code;
        }
        let mut operation = Operation {
            handle: self.handle_at(6),
            ..describe(self)
        };
        let (object, is_finished) = (
            self.handle(5),
            self.abi.is_finished_request(operation.handle),
        );
        with_state(
            #[inline(always)]
            |state| {
                state.bind(&mut operation, object);
                match form {
                    CallForm::Persistent => {
                        operation.flags |= Operation::PERSISTENT | Operation::INACTIVE
                    }
                    _ => state.start(&mut operation),
                }
                match is_finished {
                    false => state.add_request(operation),
                    // Without a status, it is not known whose message that was.
                    true => (operation.kind != Operation::RECEIVE).then_some(()),
                }
            },
        );
        code
    }

    #[inline(always)]
    pub fn send(&mut self, mut mode: SendMode, form: CallForm) -> c_int {
        if self.strict
            && mode == SendMode::Standard
            && let Some(next) = self.aside().synchronous_send(form)
        {
            (mode, self.next) = (SendMode::Synchronous, next);
        }
        if form != CallForm::Blocking {
            return self.post(
                form,
                #[inline(always)]
                |call| call.outgoing(mode),
            );
        }
        self.begin(0, self.outgoing(mode), self.handle(5));
        self.run()
    }

    #[inline(always)]
    pub fn receive(&mut self, form: CallForm) -> c_int {
        if form != CallForm::Blocking {
            return self.post(
                form,
                #[inline(always)]
                |call| call.incoming(Operation::RECEIVE, 3),
            );
        }
        self.begin(0, self.incoming(Operation::RECEIVE, 3), self.handle(5));
        self.run_receiving(6, None)
    }

    pub fn exchange(&mut self, source: usize) -> c_int {
        let communicator = self.handle(source + 2);
        self.begin(0, self.incoming(Operation::RECEIVE, source), communicator);
        self.begin(1, self.outgoing(SendMode::Standard), communicator);
        self.run_receiving(source + 3, None)
    }

    /// `MPI_Isendrecv`, whose one request stands for two operations.
    pub fn post_exchange(&mut self, source: usize) -> c_int {
        let code = self.run();
        if code != 0 {
            return code;
        }
        let (object, handle) = (self.handle(source + 2), self.handle_at(source + 3));
        let mut receive = self.incoming(Operation::RECEIVE, source);
        let mut send = self.outgoing(SendMode::Standard);
        let is_finished = self.abi.is_finished_request(handle);
        with_state(|state| {
            for operation in [&mut receive, &mut send] {
                operation.handle = handle;
                state.bind(operation, object);
                state.start(operation);
            }
            // MPICH does not say in this request's status whose message it has taken.
            if receive.needs_status() {
                state.object_of(&receive)?.flags |= MpiObject::UNCOUNTED;
                receive.kind = Operation::UNKNOWN;
            }
            match receive.kind {
                Operation::RECEIVE if is_finished => {
                    state.count_received(&receive, [receive.peer, receive.tag]);
                    Some(())
                }
                _ if is_finished => Some(()),
                Operation::RECEIVE => {
                    receive.flags |= Operation::PAIRED;
                    send.handle = receive.handle_of_send();
                    state.add_request(send)?;
                    state.add_request(receive)
                }
                Operation::LOCAL => state.add_request(send),
                _ => state.add_request(receive),
            }
        });
        code
    }

    pub fn probe(&mut self, polls: bool, takes: bool) -> c_int {
        self.begin(0, self.incoming(Operation::PROBE, 0), self.handle(2));
        match takes {
            true => self.run_receiving(4 + usize::from(polls), polls.then_some(3)),
            false => self.run_or_poll(polls),
        }
    }

    /// Runs a call that takes a message, or does so if it sets its `flag`, and counts the message.
    #[inline(always)]
    fn run_receiving(&mut self, status: usize, flag: Option<usize>) -> c_int {
        let mut own_status = [0u64; 4];
        let operation = &self.thread.slot().operations[0];
        let (counts, wanted) = (
            matches!(operation.kind, Operation::RECEIVE | Operation::PROBE),
            [operation.peer, operation.tag],
        );
        let is_wild = wanted[0] == ANY || wanted[1] == ANY;
        if is_wild && self.arguments.word(status) == self.abi.status_ignore {
            self.arguments.set(status, own_status.as_mut_ptr() as usize);
        }
        let code = self.run_or_poll(flag.is_some());
        let found =
            code == 0 && flag.is_none_or(|at| self.arguments.pointer(at).read::<i32>() != 0);
        if found && counts {
            let status = Pointer(self.arguments.word(status));
            let envelope = if is_wild {
                self.abi.source_and_tag(status)
            } else {
                wanted
            };
            let slot = self.thread.slot();
            slot.moves += 1;
            with_state(
                #[inline(always)]
                |state| {
                    state.count_received(&slot.operations[0], envelope);
                    Some(())
                },
            );
        }
        code
    }
}
