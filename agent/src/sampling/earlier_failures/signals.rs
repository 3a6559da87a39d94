//! The fatal signal below a handler that has not returned.

use nix::libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use whyhang_model::Pid;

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
