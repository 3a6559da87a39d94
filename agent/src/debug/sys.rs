//! The tracing calls that nix lacks, or cannot make with real-time signals.
#![allow(unsafe_code)]

use nix::libc::{self, c_uint, siginfo_t};
use whyhang_protocol::Pid;

#[derive(Clone, Copy)]
pub enum Status {
    Exited(i32),
    Killed(i32),
    /// `event` is 0 for a signal on its way to the thread.
    Stopped {
        signal: i32,
        event: i32,
    },
}

/// What has happened to any thread that this thread traces, if anything has.
pub fn next_status() -> Option<(Pid, Status)> {
    wait(-1, libc::WNOHANG)
}

pub fn await_any_status() -> Option<(Pid, Status)> {
    wait(-1, 0)
}

pub fn await_status(tid: Pid) -> Option<Status> {
    Some(wait(tid.0, 0)?.1)
}

fn wait(whom: i32, flags: i32) -> Option<(Pid, Status)> {
    let (mut status, flags) = (0, flags | libc::__WALL | libc::__WNOTHREAD);
    // SAFETY: it writes one number.
    let tid = unsafe { libc::waitpid(whom, &mut status, flags) };
    let status = match status {
        _ if libc::WIFEXITED(status) => Status::Exited(libc::WEXITSTATUS(status)),
        _ if libc::WIFSIGNALED(status) => Status::Killed(libc::WTERMSIG(status)),
        _ => Status::Stopped {
            signal: libc::WSTOPSIG(status),
            event: status >> 16,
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

/// Whether the thread has run into a trap that the kernel has yet to report.
pub fn has_pending_trap(tid: Pid) -> bool {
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
    pending.any(|info| info.si_signo == libc::SIGTRAP && info.si_code > 0)
}

pub fn is_from_us(info: &siginfo_t) -> bool {
    // SAFETY: a signal from `kill` has its sender there.
    info.si_code == libc::SI_USER && unsafe { info.si_pid() } as u32 == std::process::id()
}

/// The x87 and XMM registers, as `fxsave` lays them out.
pub fn float_registers(tid: Pid) -> [u8; 512] {
    let mut bytes = [0; 512];
    // SAFETY: the kernel writes just that many bytes.
    unsafe { libc::ptrace(libc::PTRACE_GETFPREGS, tid.0, 0usize, bytes.as_mut_ptr()) };
    bytes
}

pub fn set_float_registers(tid: Pid, bytes: &[u8; 512]) -> bool {
    // SAFETY: the kernel reads just that many bytes.
    unsafe { libc::ptrace(libc::PTRACE_SETFPREGS, tid.0, 0usize, bytes.as_ptr()) == 0 }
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
