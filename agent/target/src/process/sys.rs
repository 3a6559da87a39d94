//! The calls that nix lacks, or cannot make with real-time signals.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::libc;
use whyhang_model::Pid;

pub enum Stop {
    /// By our interrupt alone.
    Interrupt,
    /// With its whole process, by job control.
    Group,
    /// On its way to handle this signal, which must be handed back.
    Signal(i32),
    Exited,
}

/// Looks at a traced thread's stop without consuming it.
///
/// Consuming a stop clears the signal that the kernel keeps with it. Were the tracer killed just
/// then, the signal would be lost; left in place, it is delivered when the tracer dies.
pub fn peek_stop(tid: Pid) -> Option<Stop> {
    let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: all zeros is a valid siginfo_t, waitid writes only to it, and it fills the fields
    // of a child's status or leaves them zero.
    let (result, pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let result = libc::waitid(libc::P_PID, tid.0 as libc::id_t, &mut info, flags);
        (result, info.si_pid(), info.si_code, info.si_status())
    };
    Some(match (result, code, status >> 8, status & 0xff) {
        (0, ..) if pid == 0 => return None,
        (0, libc::CLD_TRAPPED, 0, signal) => Stop::Signal(signal),
        (0, libc::CLD_TRAPPED, _, libc::SIGTRAP) => Stop::Interrupt,
        (0, libc::CLD_TRAPPED, ..) => Stop::Group,
        _ => Stop::Exited,
    })
}

/// Lets a stopped thread go, with `signal` delivered unless it is 0.
pub fn detach(tid: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: PTRACE_DETACH reads no memory; its last argument is a plain number.
    let result = unsafe { libc::ptrace(libc::PTRACE_DETACH, tid.0, 0usize, signal as usize) };
    Errno::result(result).map(drop)
}

/// Where the thread keeps the head of its list of robust mutexes.
pub fn robust_list(tid: Pid) -> Option<u64> {
    let (mut head, mut length) = (0u64, 0usize);
    // SAFETY: the kernel writes one word to each of the two locals.
    let result = unsafe {
        libc::syscall(
            libc::SYS_get_robust_list,
            tid.0,
            &raw mut head,
            &raw mut length,
        )
    };
    (result == 0).then_some(head)
}
