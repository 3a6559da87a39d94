//! Sends, receives and probes.
//!
//! A send is counted before it can arrive, and a receive after it has returned. So whenever an
//! agent looks, the counts err toward a message being under way.

use core::ffi::c_int;

use crate::arguments::Pointer;
use crate::calls::{Form, Id, Mode};
use crate::dispatch::Call;
use crate::layout::{ANY, Operation};
use crate::thread::with_state;

impl Call<'_> {
    #[inline(always)]
    fn outgoing(&self, mode: Mode) -> Operation {
        let (peer, tag) = (self.arguments.int(3), self.arguments.int(4));
        let flags = match mode {
            Mode::Synchronous => Operation::SYNCHRONOUS,
            Mode::Buffered => Operation::BUFFERED,
            Mode::Standard | Mode::Ready => 0,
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

    /// From a source and the tag after it.
    #[inline(always)]
    fn incoming(&self, kind: u32, source: usize) -> Operation {
        let tag = self.arguments.int(source + 1).max(ANY);
        match self.abi.source(self.arguments.int(source)) {
            Some(peer) => Operation {
                peer,
                tag,
                ..self.operation(kind)
            },
            None => self.operation(Operation::LOCAL),
        }
    }

    /// Makes `operation` what the call waits for.
    #[inline(always)]
    pub fn begin(&mut self, place: usize, operation: Operation, object: u64, starts: bool) {
        let own = &mut self.thread.slot().operations[place];
        *own = operation;
        with_state(|state| {
            state.bind(own, object);
            if starts {
                state.start(own);
            }
            Some(())
        });
    }

    /// Files the call's operation under the request that it has returned.
    #[inline(always)]
    pub fn keep_request(&mut self, at: usize, form: Form) {
        let handle = self.handle_at(at);
        let operation = &mut self.thread.slot().operations[0];
        operation.handle = handle;
        if form == Form::Persistent {
            operation.flags |= Operation::PERSISTENT | Operation::INACTIVE;
        }
        match self.abi.is_finished_request(handle) {
            false => with_state(|state| state.add_request(operation)),
            // Without a status, it is not known whose message that was.
            true if operation.kind == Operation::RECEIVE => with_state(|_| None),
            true => None,
        };
    }

    #[inline(always)]
    pub fn send(&mut self, mut mode: Mode, form: Form) -> c_int {
        if self.strict && mode == Mode::Standard {
            let synchronous = match form {
                Form::Blocking => Id::Ssend,
                Form::Immediate => Id::Issend,
                Form::Persistent => Id::Ssend_init,
            };
            (mode, self.next) = (Mode::Synchronous, self.spelling.as_call(synchronous).next());
        }
        self.begin(
            0,
            self.outgoing(mode),
            self.handle(5),
            form != Form::Persistent,
        );
        let code = self.run();
        if code == 0 && form != Form::Blocking {
            self.keep_request(6, form);
        }
        code
    }

    #[inline(always)]
    pub fn receive(&mut self, form: Form) -> c_int {
        self.begin(
            0,
            self.incoming(Operation::RECEIVE, 3),
            self.handle(5),
            form != Form::Persistent,
        );
        if form == Form::Blocking {
            return self.run_receiving(6, None);
        }
        let code = self.run();
        if code == 0 {
            self.keep_request(6, form);
        }
        code
    }

    pub fn exchange(&mut self, source: usize) -> c_int {
        let communicator = self.handle(source + 2);
        self.begin(
            0,
            self.incoming(Operation::RECEIVE, source),
            communicator,
            true,
        );
        self.begin(1, self.outgoing(Mode::Standard), communicator, true);
        self.run_receiving(source + 3, None)
    }

    pub fn probe(&mut self, polls: bool, takes: bool) -> c_int {
        self.begin(0, self.incoming(Operation::PROBE, 0), self.handle(2), false);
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
            with_state(|state| {
                state.count_received(&slot.operations[0], envelope);
                Some(())
            });
        }
        code
    }
}
