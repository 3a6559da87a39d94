//! x86-64.

use nix::libc;
use whyhang_target::arch::syscall::Syscall;

/// The system calls that do nothing but sleep. A timed sleep goes on as `restart_syscall` once it
/// has been stopped.
pub const SLEEP_CALLS: [i64; 5] = [
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_pause,
    libc::SYS_rt_sigsuspend,
];

/// How the recorder's stub with this number begins: `mov eax, NUMBER; jmp [rip + ...]`.
pub fn recorder_stub_code(number: u32) -> [u8; 7] {
    let [a, b, c, d] = number.to_le_bytes();
    [0xb8, a, b, c, d, 0xff, 0x25]
}

/// An old system call as the one that all processors have. Timeouts and flags are not converted.
pub fn portable_call((number, arguments): Syscall) -> Syscall {
    let [path, ..] = arguments;
    let in_working_folder = [libc::AT_FDCWD as u64, path, 0, 0, 0, 0];
    match number {
        libc::SYS_open | libc::SYS_creat => (libc::SYS_openat, in_working_folder),
        libc::SYS_stat | libc::SYS_lstat | libc::SYS_access => {
            (libc::SYS_newfstatat, in_working_folder)
        }
        libc::SYS_poll => (libc::SYS_ppoll, arguments),
        libc::SYS_select => (libc::SYS_pselect6, arguments),
        libc::SYS_epoll_wait => (libc::SYS_epoll_pwait, arguments),
        _ => (number, arguments),
    }
}
