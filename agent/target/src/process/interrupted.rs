//! Undoing what a stop of ours has done to the system call that a thread was in.
//!
//! A stop wakes a thread as a signal does. Nothing shows whether a thread that runs is inside a
//! call, and it can enter one at any moment, so checks beforehand only make this rare.

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use whyhang_model::Pid;

use super::task::Task;
use super::transfer::Transfer;
use super::{raw, trampoline};

const ERESTARTNOHAND: i64 = 514;
const SYS_IO_PGETEVENTS: i64 = 333;
/// Those that did nothing when they fail with EINTR, unlike `close` or `connect`.
const REPEATABLE: [i64; 23] = [
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    SYS_IO_PGETEVENTS,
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
pub fn resume_call(pid: Pid, tid: Pid, mut registers: user_regs_struct, signal: i32) {
    let (call, result) = (registers.orig_rax as i64, registers.rax as i64);
    if result == -i64::from(libc::EINTR) && REPEATABLE.contains(&call) {
        registers.rax = -ERESTARTNOHAND as u64;
        let _ = ptrace::setregs(raw(tid), registers);
    } else if has_returned_count(&registers) {
        let task = Task { pid, tid, state: 0 };
        let called = trampoline::as_called(tid, registers);
        if let Some(transfer) = Transfer::cut_short(task, &called)
            && !task.is_due_for_handler(signal)
        {
            trampoline::finish(tid, &called, registers.rsp, &transfer);
        }
    }
}

/// A thread can be stopped again after the kernel has set it up to repeat its call. The call's number
/// is then where a count would be, but the thread is back before the instruction that `rcx` follows.
fn has_returned_count(all: &user_regs_struct) -> bool {
    all.orig_rax as i64 >= 0 && all.rax as i64 > 0 && all.rip == all.rcx
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_about_to_be_repeated_has_returned_nothing() {
        #[allow(unsafe_code)]
        // SAFETY: it is made of plain numbers.
        let mut all: user_regs_struct = unsafe { std::mem::zeroed() };
        (all.orig_rax, all.rax, all.rip, all.rcx) = (44, 44, 0x1002, 0x1002);
        assert!(has_returned_count(&all));
        all.rip -= 2;
        assert!(!has_returned_count(&all));
    }
}
