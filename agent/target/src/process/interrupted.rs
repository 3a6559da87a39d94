//! Undoing what a stop of ours has done to the system call that a thread was in.
//!
//! A stop wakes a thread as a signal does. Nothing shows whether a thread that runs is inside a
//! call, and it can enter one at any moment, so checks beforehand only make this rare.

use nix::libc;
use whyhang_model::Pid;

use super::task::Task;
use super::transfer::Transfer;
use super::{LiveMemory, trampoline};
use crate::arch::{RawRegisters, Registers, stopped_thread};

/// Those that did nothing when they fail with EINTR, unlike `close` or `connect`.
const REPEATABLE: [i64; 21] = [
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
];

/// A call that failed with EINTR and is set up to be made again, where the kernel would not let a
/// signal that comes during the stop break it off.
pub struct RepeatedCall {
    task: Task,
    failed: RawRegisters,
}

/// Has a stopped thread go on with its call, unless a signal handler is about to run and has the
/// right to break it off. `signal` is the one that the thread is stopped for, or 0.
pub fn resume_call(
    pid: Pid,
    tid: Pid,
    registers: RawRegisters,
    signal: i32,
) -> Option<RepeatedCall> {
    let task = Task { pid, tid, state: 0 };
    let (call, _) = stopped_thread::current_call(&registers)?;
    let result = stopped_thread::result(&registers)?;
    let is_repeatable = REPEATABLE.contains(&call) || stopped_thread::REPEATABLE.contains(&call);
    if is_repeatable && result == -i64::from(libc::EINTR) {
        stopped_thread::write(tid, &stopped_thread::repeated(registers)).ok()?;
        let failed = registers;
        return (!stopped_thread::REPEAT_YIELDS_TO_HANDLERS)
            .then_some(RepeatedCall { task, failed });
    }
    let called = (result > 0).then(|| trampoline::as_called(tid, registers))?;
    let transfer = Transfer::cut_short(task, &called)?;
    if !task.is_due_for_handler(signal) {
        trampoline::finish(tid, &called, Registers::from(&registers).sp(), &transfer);
    }
    None
}

impl RepeatedCall {
    /// For just before the thread goes on, with `signal` unless that is 0.
    pub fn fail_for_handler(self, signal: i32) {
        let tid = self.task.tid;
        let general = |all: &RawRegisters| {
            let registers = Registers::from(all);
            (registers.pc(), registers.general())
        };
        let is_unchanged = || {
            let now = stopped_thread::read(tid, &LiveMemory(tid));
            now.is_ok_and(|now| general(&now) == general(&stopped_thread::repeated(self.failed)))
        };
        if self.task.is_due_for_handler(signal) && is_unchanged() {
            let _ = stopped_thread::write(tid, &self.failed);
        }
    }
}
