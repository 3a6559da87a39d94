//! The calls on a thread that stays traced which nix lacks, or cannot make with real-time signals.
#![allow(unsafe_code)]

use nix::libc::{self, c_uint, siginfo_t};
use whyhang_model::Pid;

#[derive(Clone, Copy)]
pub enum WaitStatus {
    Exited(i32),
    Killed(i32),
    /// `event` is 0 for a signal on its way to the thread.
    Stopped {
        signal: i32,
        event: i32,
    },
}

/// What has happened to any thread that this thread traces, if anything has.
pub fn next_status() -> Option<(Pid, WaitStatus)> {
    wait(None, libc::WNOHANG)
}

pub fn status_of(tid: Pid) -> Option<WaitStatus> {
    Some(wait(Some(tid), libc::WNOHANG)?.1)
}

pub fn await_any_status() -> Option<(Pid, WaitStatus)> {
    wait(None, 0)
}

pub fn await_status(tid: Pid) -> Option<WaitStatus> {
    Some(wait(Some(tid), 0)?.1)
}

/// A stop for a signal is told again and again, until it ends or [`take_signal`] is called. So the
/// signal stays with its thread, and is delivered if this process is killed.
fn wait(whom: Option<Pid>, flags: i32) -> Option<(Pid, WaitStatus)> {
    let flags = flags | libc::WEXITED | libc::WSTOPPED;
    match wait_once(whom, flags | libc::WNOWAIT)? {
        found @ (_, WaitStatus::Stopped { event: 0, .. }) => Some(found),
        (tid, _) => wait_once(Some(tid), flags),
    }
}

/// For a thread that is stopped for a signal, which it must not get if this process is killed.
pub fn take_signal(tid: Pid) {
    wait_once(Some(tid), libc::WSTOPPED | libc::WNOHANG);
}

fn wait_once(whom: Option<Pid>, flags: i32) -> Option<(Pid, WaitStatus)> {
    let (kind, id) = whom.map_or((libc::P_ALL, 0), |tid| (libc::P_PID, tid.0 as libc::id_t));
    // SAFETY: all zeros is a valid siginfo_t, waitid writes only to it, and it fills the fields
    // of a child's status or leaves them zero.
    let (tid, code, status) = unsafe {
        let mut info: siginfo_t = std::mem::zeroed();
        libc::waitid(
            kind,
            id,
            &mut info,
            flags | libc::__WALL | libc::__WNOTHREAD,
        );
        (info.si_pid(), info.si_code, info.si_status())
    };
    let status = match code {
        libc::CLD_EXITED => WaitStatus::Exited(status),
        libc::CLD_KILLED | libc::CLD_DUMPED => WaitStatus::Killed(status),
        _ => WaitStatus::Stopped {
            signal: status & 0xff,
            event: status >> 8,
        },
    };
    (tid > 0).then_some((Pid(tid), status))
}

/// For the requests that end a stop. They fail only for a thread that was killed meanwhile.
pub fn restart(request: c_uint, tid: Pid, signal: i32) {
    // SAFETY: these requests read no memory; the last argument is a plain number.
    unsafe { libc::ptrace(request, tid.0, 0usize, signal as usize) };
}

pub fn signal_thread(pid: Pid, tid: Pid, signal: i32) {
    // SAFETY: it takes three numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, pid.0, tid.0, signal) };
}

/// Queues a SIGTRAP with `mark` as its `si_errno`, by which its handler knows the sender.
pub fn queue_trap(pid: Pid, tid: Pid, mark: i32) {
    // SAFETY: all zeros is a valid siginfo_t, and the kernel only reads it.
    unsafe {
        let mut info: siginfo_t = std::mem::zeroed();
        (info.si_signo, info.si_errno, info.si_code) = (libc::SIGTRAP, mark, libc::SI_QUEUE);
        libc::syscall(
            libc::SYS_rt_tgsigqueueinfo,
            pid.0,
            tid.0,
            libc::SIGTRAP,
            &info,
        );
    }
}

pub fn is_queued_trap(info: &siginfo_t, mark: i32) -> bool {
    info.si_signo == libc::SIGTRAP && info.si_errno == mark
}

/// Sets `si_addr` of the signal that the thread is stopped for.
pub fn set_signal_address(tid: Pid, mut info: siginfo_t, address: u64) {
    const ADDRESS_WORD: usize = 2;
    // SAFETY: that word lies inside the siginfo_t, which the kernel only reads.
    unsafe {
        (&raw mut info)
            .cast::<u64>()
            .add(ADDRESS_WORD)
            .write(address);
        libc::ptrace(libc::PTRACE_SETSIGINFO, tid.0, 0usize, &info);
    }
}

/// Whether the thread has run into a trap, or been sent one with `mark`, that the kernel has yet to report.
pub fn has_pending_trap(tid: Pid, mark: i32) -> bool {
    const MOST: usize = 64;
    let range = libc::ptrace_peeksiginfo_args {
        off: 0,
        flags: 0,
        nr: MOST as i32,
    };
    // SAFETY: all zeros is a valid siginfo_t, and the kernel writes at most `nr` of them.
    let (count, pending) = unsafe {
        let mut pending: [siginfo_t; MOST] = std::mem::zeroed();
        let count = libc::ptrace(
            libc::PTRACE_PEEKSIGINFO,
            tid.0,
            &range,
            pending.as_mut_ptr(),
        );
        (count, pending)
    };
    let mut pending = pending.iter().take(count.try_into().unwrap_or(0));
    pending.any(|info| {
        (info.si_signo == libc::SIGTRAP && info.si_code > 0) || is_queued_trap(info, mark)
    })
}

pub fn is_from_us(info: &siginfo_t) -> bool {
    // SAFETY: a signal from `kill` has its sender there.
    info.si_code == libc::SI_USER && unsafe { info.si_pid() } as u32 == std::process::id()
}

pub fn blocks(tid: Pid, signal: i32) -> bool {
    let mut mask = 0u64;
    // SAFETY: the kernel writes the 8 bytes that it is told of.
    unsafe { libc::ptrace(libc::PTRACE_GETSIGMASK, tid.0, 8usize, &mut mask) };
    mask >> (signal - 1) & 1 != 0
}

/// Gives the mask that the thread had. Signal 1 is the lowest bit.
pub fn change_mask(tid: Pid, change: impl FnOnce(u64) -> u64) -> Option<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes, and then reads, the 8 bytes that it is told of.
    unsafe {
        (libc::ptrace(libc::PTRACE_GETSIGMASK, tid.0, 8usize, &mut mask) == 0).then_some(())?;
        (libc::ptrace(libc::PTRACE_SETSIGMASK, tid.0, 8usize, &change(mask)) == 0).then_some(mask)
    }
}
