//! Whether the events of a halted rank's threads and waves are a reason to hold it.

use nix::libc::{SIGABRT, SIGFPE, SIGTRAP};
use whyhang_debugger::control::thread::ThreadEvent;
use whyhang_debugger::pending_stop::PendingStop;
use whyhang_debugger::stepping::StepProgress;
use whyhang_gpu::amd::control::WaveStopReason;
use whyhang_model::Pid;
use whyhang_model::debug::Cause;
use whyhang_target::arch::{Registers, debugging};

use super::statuses::signal_name;
use super::{TracedRank, catches, python};
use crate::mpi::record;

/// A thread whose trap is not looked at this time stays before it, and runs into it again.
pub fn find_stop(rank: &mut TracedRank) -> Option<PendingStop> {
    let threads = rank.run.threads.iter_mut();
    let mut events = Vec::from_iter(threads.filter_map(|it| Some((it.tid, it.event.take()?))));
    let (stepped, selected) = (
        rank.step.as_ref().map(|step| step.tid),
        rank.selection.thread,
    );
    // The thread that was reported last comes last, so that all get their turn.
    events.sort_by_key(|&(tid, event)| {
        let is_urgent = matches!(event, ThreadEvent::Signal(_) | ThreadEvent::Watchpoint);
        (!is_urgent, Some(tid) != stepped, tid == selected)
    });
    let of_host = (events.into_iter()).find_map(|(tid, event)| thread_stop(rank, tid, event));
    if of_host.is_some() {
        rank.waves.retract_stop();
        return of_host;
    }
    wave_stop(rank).or_else(|| Some(PendingStop::new(selected, rank.run.requested_stop.clone()?)))
}

fn thread_stop(rank: &mut TracedRank, tid: Pid, event: ThreadEvent) -> Option<PendingStop> {
    let registers = rank.run.threads.get(tid)?.registers()?;
    let pc = registers.pc();
    if let ThreadEvent::Signal(signal) = event {
        // The recorder and the handlers that print a last message raise a fatal signal again.
        let is_same_place = rank.fatal.last_fault.replace((tid, pc)) == Some((tid, pc));
        let is_repeat = rank.fatal.is_dying
            || record::has_failed(&rank.program.space)
            || (signal == SIGFPE && is_same_place);
        (signal == SIGTRAP || !is_repeat).then_some(())?;
        let uncaught = (signal == SIGABRT).then(|| catches::uncaught(rank, tid, registers));
        let cause = (uncaught.flatten()).unwrap_or(Cause::Signal(signal_name(signal)));
        return Some(PendingStop::new(tid, cause));
    }
    match event {
        ThreadEvent::InvalidOperation => return catches::invalid_operation(rank, tid, registers),
        ThreadEvent::BeforeAccess => return None,
        _ => {}
    }
    let is_step = (rank.step.as_ref()).is_some_and(|it| it.tid == tid && it.awaits(event, pc));
    if event != ThreadEvent::Breakpoint {
        let touched = &rank.run.threads.get(tid)?.touched;
        let changed = rank
            .breakpoints
            .watch_hit(tid, registers, touched, &rank.program);
        if changed.is_some() || !is_step {
            return changed;
        }
    }
    rank.run.threads.get_mut(tid)?.skips_breakpoint_at = Some(pc);
    if let Some(hook) = rank.program.python.as_ref().and_then(|it| it.hook_at(pc))
        && event == ThreadEvent::Breakpoint
    {
        return python::stop(rank, tid, registers, hook);
    }
    if rank.breakpoints.loader_hook == Some(pc) {
        rank.refresh_libraries();
    }
    if rank.waves.report_host_breakpoint(&mut rank.run, pc) && rank.breakpoints.has_locations() {
        rank.refresh_libraries();
    }
    let aborts = rank.breakpoints.abort_hook == Some(pc)
        && !std::mem::replace(&mut rank.fatal.is_dying, true);
    let code = debugging::argument(&registers, 1).filter(|_| aborts);
    let fatality = rank.fatal.hit(tid, registers, &rank.program);
    (rank.breakpoints.hit(tid, registers, &rank.program))
        .or_else(|| Some(PendingStop::new(tid, Cause::Abort(code? as i32))))
        .or_else(|| Some(PendingStop::new(tid, Cause::Fatal(fatality?))))
        .or_else(|| catches::exception(rank, tid, registers))
        .or_else(|| is_step.then(|| step_stop(rank, registers))?)
}

fn step_stop(rank: &mut TracedRank, registers: Registers) -> Option<PendingStop> {
    if !rank.program.space.is_code(registers.pc()) {
        rank.refresh_libraries();
    }
    match rank.step.as_mut()?.advance(registers, &rank.program.space) {
        StepProgress::Underway => None,
        StepProgress::Done(stop) => Some(stop),
        StepProgress::Abandoned => rank.step.take().and(None),
    }
}

fn wave_stop(rank: &mut TracedRank) -> Option<PendingStop> {
    let (stop, selection) = (rank.waves.take_stop()?, &rank.selection);
    let mut pending = PendingStop::new(selection.thread, Cause::Step);
    pending.wave = Some(stop.wave);
    match stop.reason {
        WaveStopReason::Breakpoint(address) => {
            let frames = || selection.frames_of(selection.thread, &rank.run.threads, &rank.program);
            let (cause, location) = rank.breakpoints.kernel_hit(address, &frames)?;
            (pending.cause, pending.hidden, pending.source) =
                (cause, Some(location.hidden), location.source);
        }
        WaveStopReason::Instruction => pending.is_exact = true,
        WaveStopReason::Step(hidden) => pending.hidden = hidden,
        WaveStopReason::Fault(fault) => pending.cause = Cause::Signal(format!("GPU {fault}")),
        WaveStopReason::DebugTrap => pending.cause = Cause::Signal("GPU debug trap".to_owned()),
        WaveStopReason::Ended => (pending.cause, pending.wave) = (Cause::ThreadEnded, None),
    }
    Some(pending)
}
