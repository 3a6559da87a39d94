//! The calls that nix lacks.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::libc;
use whyhang_model::Pid;

/// Up to `length` bytes of a register set of a stopped thread.
pub fn read_set(tid: Pid, kind: u32, length: usize) -> nix::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let mut room = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: length,
    };
    // SAFETY: the kernel writes at most `length` bytes, and lowers `iov_len` to their number.
    let result =
        unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid.0, kind as usize, &raw mut room) };
    bytes.truncate(room.iov_len);
    Errno::result(result).map(|_| bytes)
}

pub fn write_set(tid: Pid, kind: u32, bytes: &[u8]) -> nix::Result<()> {
    let mut room = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: the kernel only reads those bytes.
    let result =
        unsafe { libc::ptrace(libc::PTRACE_SETREGSET, tid.0, kind as usize, &raw mut room) };
    Errno::result(result).map(drop)
}

/// The signals that a stopped thread blocks.
pub fn signal_mask(tid: Pid) -> Option<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes the 8 bytes that it is told of.
    let result = unsafe { libc::ptrace(libc::PTRACE_GETSIGMASK, tid.0, 8usize, &raw mut mask) };
    (result == 0).then_some(mask)
}

/// The length in bytes of this process's SVE registers.
pub fn own_vector_length() -> Option<u64> {
    const PR_SVE_GET_VL: i32 = 51;
    // SAFETY: this request reads no memory.
    let setting = unsafe { libc::prctl(PR_SVE_GET_VL, 0usize, 0usize, 0usize, 0usize) };
    u64::try_from(setting).ok().map(|setting| setting & 0xffff)
}
