//! The path that every intercepted call takes, up to the handler for its kind.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS, CallId, CallKind};
use whyhang_recorder_abi::layout::{Operation, RecordHeader, RecordedFailure};

use super::call::MpiCall;
use super::callbacks;
use super::lifecycle::Start;
use crate::library::MpiSymbol;
use crate::record::{self, ThreadSlot};
use crate::signals::failure;
use crate::sys::{Arguments, Function};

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

/// `initialise` handles the first call that starts MPI. A rank that has a match order counts as traced.
#[inline(always)]
pub fn dispatch<const ID: usize, const IS_TRACED: bool>(
    symbol: MpiSymbol,
    arguments: &mut Arguments,
    initialise: impl FnOnce(Start, Function, &Arguments) -> c_int,
) -> c_int {
    let index = if ID < CALL_COUNT {
        ID
    } else {
        symbol.index() % CALL_COUNT
    };
    let (next, kind) = (symbol.next(), &CALLS[index].1);
    let Some(settings) = record::settings() else {
        return match kind {
            CallKind::Init => initialise(Start::World, next, arguments),
            CallKind::Session => initialise(Start::Session, next, arguments),
            _ => next.forward(arguments),
        };
    };
    let Some(mut thread) = ThreadSlot::current() else {
        return pass_on(kind, next, arguments);
    };
    if thread.private().frame != 0 {
        let Some(nested) = nested_slot(thread, symbol, arguments) else {
            return pass_on(kind, next, arguments);
        };
        thread = nested;
    }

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
    let moves = slot.moves;
    let mut call = MpiCall {
        symbol,
        arguments,
        next,
        thread,
        abi: &settings.abi,
        strict: settings.strict,
        is_specialised: ID < CALL_COUNT,
    };
    let code = match IS_TRACED {
        true => call.trace(kind, record_as::<ID>),
        false => call.record(kind),
    };
    // Only a poll can do nothing.
    if (ID < CALL_COUNT && !polls) || call.thread.slot().moves != moves {
        call.note_activity(index, kind, code);
    }
    call.thread.private().frame = 0;
    code
}

/// For a call that is not recorded.
#[cold]
fn pass_on(kind: &CallKind, next: Function, arguments: &Arguments) -> c_int {
    if matches!(kind, CallKind::Abort) && record::holds_lock() {
        failure::hold(RecordedFailure::ABORT, arguments.int(1), 0);
    }
    next.forward(arguments)
}

#[inline(never)]
fn record_as<const ID: usize>(call: &mut MpiCall) -> c_int {
    let index = if ID < CALL_COUNT {
        ID
    } else {
        call.symbol.index() % CALL_COUNT
    };
    // The compiler has lost sight of that.
    call.is_specialised = ID < CALL_COUNT;
    call.record(&CALLS[index].1)
}

/// The slot for a call that began while another was under way. None if it is the library's own.
#[cold]
fn nested_slot(
    mut thread: ThreadSlot,
    symbol: MpiSymbol,
    arguments: &Arguments,
) -> Option<ThreadSlot> {
    if record::holds_lock() {
        record::raise_flag(RecordHeader::INCOMPLETE);
        return None;
    }
    while thread.private().frame != 0 {
        // An error handler has left that call by longjmp or an exception.
        if thread.private().frame <= &raw const *arguments as usize {
            record::raise_flag(RecordHeader::INCOMPLETE);
            thread.set_inside(false);
            break;
        }
        let same_arguments = thread
            .arguments()
            .is_some_and(|outer| (0..2).all(|at| outer.word(at) == arguments.word(at)));
        if (thread.slot().call as usize == symbol.index() && same_arguments)
            || callbacks::is_internal_call(arguments.return_address() as usize)
        {
            return None;
        }
        thread = thread.nested()?;
    }
    Some(thread)
}

impl MpiCall<'_> {
    #[inline(always)]
    fn record(&mut self, kind: &CallKind) -> c_int {
        match *kind {
            CallKind::Send(mode, form) => self.send(mode, form),
            CallKind::Receive(form) => self.receive(form),
            CallKind::Complete { which, polls } => self.complete(which, polls),
            CallKind::Collective(ref collective) => self.collective(collective),
            _ => self.dispatch_less_common(kind),
        }
    }

    #[inline(never)]
    fn dispatch_less_common(&mut self, kind: &CallKind) -> c_int {
        match *kind {
            CallKind::Finalize => self.finalize(),
            CallKind::Init => self.start_again(Start::World),
            CallKind::Session => self.start_again(Start::Session),
            CallKind::FinalizeSession => self.finalize_session(),
            CallKind::Abort => self.abort(),
            CallKind::Exchange { source } => self.exchange(source),
            CallKind::Probe { polls, takes } => self.probe(polls, takes),
            CallKind::Start { many } => self.start(many),
            CallKind::Cancel => self.cancel(),
            CallKind::FreeRequest => self.free_request(),
            CallKind::CreateGroup => self.create_group(),
            CallKind::CreateFromGroup => self.create_from_group(),
            CallKind::CreateFromGroups => self.create_from_groups(),
            CallKind::TakesCallback => {
                record::note_callback(self.arguments.word(0) as u64);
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
            CallKind::ImmediateExchange { source } => self.post_exchange(source),
            CallKind::MakePartitioned => self.make_partitioned(),
            CallKind::MarkReady(form) => self.mark_ready(form),
            _ => self.run(),
        }
    }
}
