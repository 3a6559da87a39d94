//! The way of every wrapped call.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS, CallId, CallKind};
use whyhang_recorder_abi::layout::{ANY, MpiObject, Operation, RecordHeader, RecordedFailure};

use crate::abi::Abi;
use crate::arguments::Arguments;
use crate::entry::{Next, Spelling};
use crate::store::Zeroable;
use crate::thread::{self, Thread, with_state};
use crate::{callbacks, failure, lifecycle};

/// A call that is being recorded.
pub struct Call<'a> {
    pub spelling: Spelling,
    pub arguments: &'a mut Arguments,
    pub next: Next,
    pub thread: Thread,
    pub abi: &'static Abi,
    pub strict: bool,
    is_specialised: bool,
}

/// The calls that codes make millions of. Each gets a copy of the dispatcher that the compiler
/// has cut down to its own case; all others share the copy numbered `CALL_COUNT`.
pub const fn specialised(id: CallId) -> usize {
    match id {
        CallId::Send
        | CallId::Recv
        | CallId::Isend
        | CallId::Irecv
        | CallId::Wait
        | CallId::Waitall
        | CallId::Test
        | CallId::Allreduce => id as usize,
        _ => CALL_COUNT,
    }
}

pub extern "C" fn dispatch<const ID: usize>(
    spelling: Spelling,
    arguments: &mut Arguments,
) -> c_int {
    let index = if ID < CALL_COUNT {
        ID
    } else {
        spelling.index() % CALL_COUNT
    };
    let (next, kind) = (spelling.next(), &CALLS[index].1);
    let Some(settings) = thread::settings() else {
        return match kind {
            CallKind::Init => lifecycle::initialise(next, arguments),
            CallKind::Session => lifecycle::open_session(next, arguments),
            _ => next.call(arguments),
        };
    };
    let thread = Thread::current().and_then(|mut thread| match thread.private().frame {
        0 => Some(thread),
        _ => within_another(thread, spelling, arguments),
    });
    let Some(mut thread) = thread else {
        if matches!(kind, CallKind::Abort) && thread::holds_lock() {
            failure::hold(RecordedFailure::ABORT, arguments.int(1), 0);
        }
        return next.call(arguments);
    };

    thread.private().frame = &raw const *arguments as usize;
    let slot = thread.slot();
    // A poll overwrites what its last turn noted. Cleared first, it would be lost to an agent that
    // looks while the rank is descheduled in between.
    let polls = matches!(
        kind,
        CallKind::Complete { polls: true, .. } | CallKind::Probe { polls: true, .. }
    );
    if !(polls && slot.call == index as u32) {
        (slot.call, slot.handles.length) = (index as u32, 0);
        (slot.operations[0].kind, slot.operations[1].kind) = (Operation::NONE, Operation::NONE);
    }
    let mut call = Call {
        spelling,
        arguments,
        next,
        thread,
        abi: &settings.abi,
        strict: settings.strict,
        is_specialised: ID < CALL_COUNT,
    };
    let code = match *kind {
        CallKind::Send(mode, form) => call.send(mode, form),
        CallKind::Receive(form) => call.receive(form),
        CallKind::Complete { which, polls } => call.complete(which, polls),
        CallKind::Collective(ref collective) => call.collective(collective),
        _ => call.less_common(kind),
    };
    call.thread.private().frame = 0;
    code
}

/// The slot for a call that began while another was under way. None if it is the library's own.
#[cold]
fn within_another(mut thread: Thread, spelling: Spelling, arguments: &Arguments) -> Option<Thread> {
    if thread::holds_lock() {
        thread::raise_flag(RecordHeader::INCOMPLETE);
        return None;
    }
    while thread.private().frame != 0 {
        // An error handler has left that call by longjmp or an exception.
        if thread.private().frame <= &raw const *arguments as usize {
            thread::raise_flag(RecordHeader::INCOMPLETE);
            thread.set_inside(false);
            break;
        }
        let same_arguments = thread
            .arguments()
            .is_some_and(|outer| (0..2).all(|at| outer.word(at) == arguments.word(at)));
        if (thread.slot().call as usize == spelling.index() && same_arguments)
            || callbacks::is_librarys_call(arguments.return_address as usize)
        {
            return None;
        }
        thread = thread.nested()?;
    }
    Some(thread)
}

/// After an error, nobody knows which messages went through. Those of files are everyday, and
/// lose none.
#[cold]
fn note_error(spelling: Spelling) {
    if !CALLS[spelling.index() % CALL_COUNT].0.starts_with("File_") {
        thread::raise_flag(RecordHeader::INCOMPLETE);
    }
}

impl Call<'_> {
    /// Runs the library's call, which counts as progress.
    #[inline(always)]
    pub fn run(&mut self) -> c_int {
        self.thread.slot().moves += 1;
        self.run_inside()
    }

    #[inline(always)]
    pub fn run_or_poll(&mut self, polls: bool) -> c_int {
        let slot = self.thread.slot();
        *(if polls {
            &mut slot.polls
        } else {
            &mut slot.moves
        }) += 1;
        self.run_inside()
    }

    #[inline(always)]
    fn run_inside(&mut self) -> c_int {
        self.thread.set_inside(true);
        let code = match self.is_specialised {
            true => self.next.call_short(self.arguments),
            false => self.next.call(self.arguments),
        };
        self.thread.set_inside(false);
        if code != 0 {
            note_error(self.spelling);
        }
        code
    }

    #[inline(always)]
    pub fn handle(&self, at: usize) -> u64 {
        self.abi.handle(self.arguments.word(at))
    }

    /// The handle that an argument points to.
    #[inline(always)]
    pub fn handle_at(&self, at: usize) -> u64 {
        self.abi.handle_at(self.arguments.pointer(at), 0)
    }

    /// From a count and the datatype after it.
    #[inline(always)]
    pub fn bytes(&self, at: usize) -> u64 {
        let count = match self.spelling.is_large() {
            true => self.arguments.word(at) as i64,
            false => self.arguments.int(at).into(),
        };
        self.abi.bytes(count, self.arguments.word(at + 1))
    }

    #[inline(always)]
    pub fn operation(&self, kind: u32) -> Operation {
        let site = crate::python::site(self.arguments.return_address);
        Operation {
            kind,
            peer: ANY,
            site,
            ..Operation::ZERO
        }
    }

    #[inline(never)]
    fn less_common(&mut self, kind: &CallKind) -> c_int {
        match *kind {
            CallKind::Finalize => self.finalize(),
            CallKind::Session => lifecycle::open_session(self.next, self.arguments),
            CallKind::Abort => self.abort(),
            CallKind::Exchange { source } => self.exchange(source),
            CallKind::Probe { polls, takes } => self.probe(polls, takes),
            CallKind::Start { many } => self.start(many),
            CallKind::Cancel => self.cancel(),
            CallKind::FreeRequest => self.free_request(),
            CallKind::CreateGroup => self.create_group(),
            CallKind::TakesCallback => {
                thread::note_callback(self.arguments.word(0) as u64);
                self.run()
            }
            CallKind::Name => self.name(),
            CallKind::Free => self.free(),
            CallKind::Lock { all } => self.lock(all),
            CallKind::Flush { all, completion } => self.flush(all, completion),
            CallKind::Access(access) => self.access(access),
            CallKind::Foreign(communicator) => self.foreign(communicator),
            CallKind::OpenEpoch { exposes } => self.open_epoch(exposes),
            CallKind::CloseEpoch { exposes, polls } => self.close_epoch(exposes, polls),
            CallKind::Uncounted(communicator) => {
                let handle = self.handle(communicator);
                with_state(|state| {
                    state
                        .object(handle)
                        .into_iter()
                        .for_each(|object| object.flags |= MpiObject::UNCOUNTED);
                    Some(())
                });
                self.run()
            }
            _ => self.run(),
        }
    }
}
