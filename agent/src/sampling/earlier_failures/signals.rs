//! The fatal signal below a handler that has not returned.

use nix::libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{EarlierFailure, EarlierFailureKind, Pid};
use whyhang_target::arch::signal_frame::SignalFrame;

use super::{UnwoundThread, arch, path_of};

pub const FATAL: [i32; 5] = [SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV];

/// A signal's place in a mask.
pub fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The signals that a live thread blocks.
pub fn blocked_by(pid: Pid, tid: Pid) -> Option<u64> {
    let task = procfs::process::Process::new(pid.0).and_then(|it| it.task_from_tid(tid.0));
    Some(task.and_then(|task| task.stat()).ok()?.blocked)
}

/// The outermost one, with the interrupted registers, which tell it from the next at that place.
pub fn below_handler(
    thread: &UnwoundThread,
    wanted: &mut SymbolRequests,
) -> Option<(EarlierFailure, Option<Vec<u64>>)> {
    let frames = &thread.stack.frames;
    let mut interrupted = (1..frames.len()).rev().filter(|&at| frames[at].interrupted);
    interrupted.find_map(|at| {
        let saved = SignalFrame::read(thread.memory, &frames[at - 1].registers)?;
        let failure = EarlierFailure {
            kind: signal_at(thread, at, &saved)?,
            path: path_of(&frames[at..], wanted),
            message: None,
        };
        Some((failure, frames[at].registers.general()))
    })
}

/// The kernel writes a signal's number into the frame only if the handler has asked for it, and
/// the stack does not show whether it has.
fn signal_at(thread: &UnwoundThread, at: usize, saved: &SignalFrame) -> Option<EarlierFailureKind> {
    let (space, frame, tid) = (thread.space, &thread.stack.frames[at], thread.capture.tid);
    let signal = |number, address| EarlierFailureKind::Signal { number, address };
    if let Some(number) = arch::signal_sent_by(space, frame, tid) {
        return FATAL.contains(&number).then(|| signal(number, None));
    }
    let blocked = (space.live_thread()).and_then(|_| blocked_by(thread.process.pid, tid));
    // /proc shows the first 31 signals.
    let newly_blocked = blocked.unwrap_or(0) & !saved.mask & (bit(32) - 1);
    // The trap may be an old one, from which the thread has recovered.
    let may_be_running = |&number: &i32| newly_blocked == 0 || newly_blocked & bit(number) != 0;
    let traps = arch::signals_of_trap(space, frame, saved.trap);
    match traps.iter().copied().find(may_be_running) {
        Some(number) if !arch::follows_system_call(space, frame) => {
            Some(signal(number, saved.fault_address))
        }
        _ => (FATAL.into_iter().find(|&it| newly_blocked == bit(it))).map(|it| signal(it, None)),
    }
}
