//! Undoing what a stop of ours has done to the system call that a thread was in.
//!
//! A stop wakes a thread as a signal does. Nothing shows whether a thread that runs is inside a
//! call, and it can enter one at any moment, so checks beforehand only make this rare.

use nix::libc;
use nix::sys::ptrace;
use whyhang_model::Pid;

use super::task::Task;
use super::transfer::Transfer;
use super::{raw, trampoline};
use crate::arch::{RawRegisters, Registers, syscall};

const ERESTARTNOHAND: i64 = 514;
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

/// Has a stopped thread go on with its call, unless a signal handler is about to run and has the
/// right to break it off. `signal` is the one that the thread is stopped for, or 0.
pub fn resume_call(pid: Pid, tid: Pid, mut registers: RawRegisters, signal: i32) {
    let is_repeatable = syscall::current(&registers)
        .is_some_and(|(call, _)| REPEATABLE.contains(&call) || syscall::REPEATABLE.contains(&call));
    if is_repeatable && syscall::result(&registers) == -i64::from(libc::EINTR) {
        syscall::set_result(&mut registers, -ERESTARTNOHAND);
        let _ = ptrace::setregs(raw(tid), registers);
    } else if syscall::has_returned_count(&registers) {
        let task = Task { pid, tid, state: 0 };
        let called = trampoline::as_called(tid, registers);
        if let Some(transfer) = Transfer::cut_short(task, &called)
            && !task.is_due_for_handler(signal)
        {
            trampoline::finish(tid, &called, Registers::from(&registers).sp(), &transfer);
        }
    }
}
