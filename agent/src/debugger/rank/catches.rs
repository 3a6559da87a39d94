//! What a thread has come to at a catchpoint, or in `std::terminate`.

use whyhang_debugger::invalid_operations;
use whyhang_debugger::pending_stop::PendingStop;
use whyhang_debuginfo::unwind;
use whyhang_model::Pid;
use whyhang_model::debug::{Caught, Cause, ExceptionEvent, Fatality};
use whyhang_target::arch::{Registers, debugging};

use super::TracedRank;
use crate::sampling::earlier_failures::{ThrownObject, is_terminating};

/// For a thread that has come to an address.
pub fn exception(rank: &mut TracedRank, tid: Pid, registers: Registers) -> Option<PendingStop> {
    let event = rank.breakpoints.exception_event_at(registers.pc())?;
    let (space, argument) = (&rank.program.space, |index| {
        debugging::argument(&registers, index)
    });
    let object = match event {
        ExceptionEvent::Throw => (argument(0).zip(argument(1)))
            .map(|(address, type_info)| ThrownObject { address, type_info }),
        ExceptionEvent::Catch => argument(0).and_then(|it| ThrownObject::of_unwinder(space, it)),
        ExceptionEvent::Rethrow => {
            ThrownObject::being_handled(space, debugging::ExtraRegisters::read(tid).thread_pointer)
        }
    };
    let caught = Caught::Exception {
        event,
        type_name: object.and_then(|it| it.type_name(space)),
        message: object.and_then(|it| it.message(space)),
    };
    (rank.breakpoints).catchpoint_hit(tid, registers, &rank.program, &caught)
}

/// Whether or not the thread stops, it goes on by making the operation without the trap.
pub fn invalid_operation(
    rank: &mut TracedRank,
    tid: Pid,
    registers: Registers,
) -> Option<PendingStop> {
    let thread = rank.run.threads.get_mut(tid)?;
    (thread.skips_breakpoint_at, thread.passes_invalid) = (Some(registers.pc()), true);
    if !rank.program.space.is_code(registers.pc()) {
        rank.refresh_libraries();
    }
    let caught = Caught::Nan(invalid_operations::of_user(registers, &rank.program.space)?);
    (rank.breakpoints).catchpoint_hit(tid, registers, &rank.program, &caught)
}

/// For a thread that has raised SIGABRT. None unless an exception is the reason.
pub fn uncaught(rank: &TracedRank, tid: Pid, registers: Registers) -> Option<Cause> {
    let space = &rank.program.space;
    is_terminating(&unwind::unwind(registers, space, &space.memory).frames).then_some(())?;
    let thread_pointer = debugging::ExtraRegisters::read(tid).thread_pointer;
    let object = ThrownObject::being_handled(space, thread_pointer)?;
    Some(Cause::Fatal(Fatality::UncaughtException {
        type_name: object.type_name(space)?,
        message: object.message(space),
    }))
}
