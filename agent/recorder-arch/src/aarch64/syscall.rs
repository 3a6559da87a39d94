//! System calls that leave `errno` alone and are safe in a signal handler.
#![allow(unsafe_code)]

use core::ffi::c_long;

pub const FCNTL: c_long = 25;
pub const FSTATFS: c_long = 44;
pub const FALLOCATE: c_long = 47;
pub const OPENAT: c_long = 56;
pub const CLOSE: c_long = 57;
pub const WRITE: c_long = 64;
pub const PWRITE: c_long = 68;
pub const READLINKAT: c_long = 78;
pub const FSTAT: c_long = 80;
pub const NANOSLEEP: c_long = 101;
pub const GETITIMER: c_long = 102;
pub const CLOCK_GETTIME: c_long = 113;
pub const SCHED_YIELD: c_long = 124;
pub const TGKILL: c_long = 131;
pub const SIGALTSTACK: c_long = 132;
pub const RT_SIGACTION: c_long = 134;
pub const UNAME: c_long = 160;
pub const PRCTL: c_long = 167;
pub const GETPID: c_long = 172;
pub const GETPPID: c_long = 173;
pub const GETEUID: c_long = 175;
pub const GETTID: c_long = 178;
pub const SOCKET: c_long = 198;
pub const CONNECT: c_long = 203;
pub const SENDTO: c_long = 206;
pub const GETSOCKOPT: c_long = 209;
pub const MUNMAP: c_long = 215;
pub const MMAP: c_long = 222;
pub const MPROTECT: c_long = 226;
pub const MSYNC: c_long = 227;
pub const RT_TGSIGQUEUEINFO: c_long = 240;
pub const PRLIMIT: c_long = 261;
pub const PROCESS_VM_READV: c_long = 270;

const PPOLL: c_long = 73;

/// Gives the result, or the error number negated.
///
/// # Safety
/// The arguments must be what that call expects.
pub unsafe fn invoke<const N: usize>(number: c_long, arguments: [usize; N]) -> isize {
    let [a, b, c, d, e, f] = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    let result;
    // SAFETY: the caller's promise; the kernel changes only this register.
    unsafe {
        core::arch::asm!("svc #0", in("x8") number, inlateout("x0") a => result, in("x1") b,
            in("x2") c, in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}

/// `entry` is one `struct pollfd`.
pub fn poll(entry: &mut [u32; 2], milliseconds: usize) -> isize {
    let mut time = [milliseconds / 1000, milliseconds % 1000 * 1_000_000];
    let (entry, time) = (entry.as_mut_ptr() as usize, time.as_mut_ptr() as usize);
    // SAFETY: the kernel writes only to that entry and to the local.
    unsafe { invoke(PPOLL, [entry, 1, time]) }
}
