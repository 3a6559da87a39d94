//! System calls that leave `errno` alone and are safe in a signal handler.
#![allow(unsafe_code)]

use core::ffi::c_long;

pub const WRITE: c_long = 1;
pub const CLOSE: c_long = 3;
pub const FSTAT: c_long = 5;
pub const MMAP: c_long = 9;
pub const MPROTECT: c_long = 10;
pub const MUNMAP: c_long = 11;
pub const RT_SIGACTION: c_long = 13;
pub const PWRITE: c_long = 18;
pub const SCHED_YIELD: c_long = 24;
pub const MSYNC: c_long = 26;
pub const NANOSLEEP: c_long = 35;
pub const GETITIMER: c_long = 36;
pub const GETPID: c_long = 39;
pub const SOCKET: c_long = 41;
pub const CONNECT: c_long = 42;
pub const SENDTO: c_long = 44;
pub const GETSOCKOPT: c_long = 55;
pub const UNAME: c_long = 63;
pub const FCNTL: c_long = 72;
pub const GETEUID: c_long = 107;
pub const GETPPID: c_long = 110;
pub const SIGALTSTACK: c_long = 131;
pub const FSTATFS: c_long = 138;
pub const PRCTL: c_long = 157;
pub const GETTID: c_long = 186;
pub const CLOCK_GETTIME: c_long = 228;
pub const TGKILL: c_long = 234;
pub const OPENAT: c_long = 257;
pub const READLINKAT: c_long = 267;
pub const FALLOCATE: c_long = 285;
pub const RT_TGSIGQUEUEINFO: c_long = 297;
pub const PRLIMIT: c_long = 302;
pub const PROCESS_VM_READV: c_long = 310;

const POLL: c_long = 7;

/// Gives the result, or the error number negated.
///
/// # Safety
/// The arguments must be what that call expects.
pub unsafe fn invoke<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    let [a, b, c, d, e, f] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    let result;
    // SAFETY: the caller's promise; the kernel changes only these registers.
    unsafe {
        core::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b,
            in("rdx") c, in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _,
            options(nostack));
    }
    result
}

/// `entry` is one `struct pollfd`.
pub fn poll(entry: &mut [u32; 2], milliseconds: usize) -> isize {
    // SAFETY: the kernel writes only to that entry.
    unsafe { invoke(POLL, [entry.as_mut_ptr() as usize, 1, milliseconds]) }
}
