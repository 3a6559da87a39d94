//! Undoing what a stop of ours has done to the system call that a thread was in.
//!
//! A stop wakes a thread as a signal does. Nothing shows whether a thread that runs is inside a
//! call, and it can enter one at any moment, so checks beforehand only make this rare.

use nix::libc;
use whyhang_model::Pid;

use super::task::Task;
use super::transfer::Transfer;
use super::{LiveMemory, tracee, trampoline};
use crate::arch::stopped_thread::{self, REPEAT_YIELDS_TO_HANDLERS};
use crate::arch::{RawRegisters, Registers};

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

/// What one traced thread's stops and signals have done to its calls.
pub struct CallRepair {
    task: Task,
    /// The registers of a call that has failed with EINTR and is set up to be made again, where the
    /// kernel would not let a signal break that off.
    failed: Option<RawRegisters>,
    /// Those of the last call that a handler has broken off, without the result. On its way back
    /// from a handler with a stack of its own, a thread looks as if a stop had done that.
    broken_off: Option<Vec<u64>>,
}

impl CallRepair {
    pub fn new(pid: Pid, tid: Pid) -> Self {
        Self {
            task: Task { pid, tid, state: 0 },
            failed: None,
            broken_off: None,
        }
    }

    /// Has a thread that has just stopped go on with its call, unless a signal handler is about to
    /// run and has the right to break it off. `signal` is the one that it is stopped for, or 0.
    pub fn resume_call(&mut self, registers: RawRegisters, signal: i32) {
        self.failed
            .take_if(|failed| !is_repeat_of(failed, &registers));
        let call = stopped_thread::current_call(&registers);
        let Some(((call, _), result)) = call.zip(stopped_thread::result(&registers)) else {
            return;
        };
        if self.broken_off.is_some() && self.broken_off == without_result(&registers) {
            return;
        }
        let (task, tid) = (self.task, self.task.tid);
        let is_repeatable =
            REPEATABLE.contains(&call) || stopped_thread::REPEATABLE.contains(&call);
        if is_repeatable && result == -i64::from(libc::EINTR) {
            let _ = stopped_thread::write(tid, &stopped_thread::repeated(registers));
            self.failed = (!REPEAT_YIELDS_TO_HANDLERS).then_some(registers);
            // This ends the mask of an `epoll_pwait`, so that its signals wait for the new call.
            if self.failed.is_some() && signal == 0 {
                tracee::change_mask(tid, |own| own);
            }
        } else if result > 0 {
            let called = trampoline::as_called(tid, registers);
            if let Some(transfer) = Transfer::cut_short(task, &called)
                && !task.is_due_for_handler(signal)
            {
                trampoline::finish(tid, &called, Registers::from(&registers).sp(), &transfer);
            }
        }
    }

    /// For just before the thread goes on, with `signal` unless that is 0, and stays traced. Any
    /// other signal will stop it again.
    pub fn before_resuming(&mut self, signal: i32) {
        if !REPEAT_YIELDS_TO_HANDLERS && signal != 0 && self.task.has_handled_signal(signal, false)
        {
            let now = self.fail_for_handler();
            let in_call = now.filter(|now| stopped_thread::current_call(now).is_some());
            self.broken_off =
                (in_call.as_ref().and_then(without_result)).or(self.broken_off.take());
        }
    }

    /// For just before it is let go. The kernel gives a process's signals to its main thread if it can.
    pub fn before_detaching(&mut self, signal: i32) {
        let is_main = self.task.tid == self.task.pid;
        if self.failed.is_some() && self.task.has_handled_signal(signal, is_main) {
            self.fail_for_handler();
        }
    }

    /// Gives the registers that the thread had.
    fn fail_for_handler(&mut self) -> Option<RawRegisters> {
        let tid = self.task.tid;
        let now = stopped_thread::read(tid, &LiveMemory(tid)).ok()?;
        if let Some(failed) = self.failed.take().filter(|it| is_repeat_of(it, &now)) {
            let _ = stopped_thread::write(tid, &failed);
        }
        Some(now)
    }
}

fn is_repeat_of(failed: &RawRegisters, now: &RawRegisters) -> bool {
    let [then, now] = [&stopped_thread::repeated(*failed), now].map(Registers::from);
    (then.pc(), then.general()) == (now.pc(), now.general())
}

fn without_result(all: &RawRegisters) -> Option<Vec<u64>> {
    Some(Registers::from(all).general()?.split_off(1))
}
