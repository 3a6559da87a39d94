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

/// `si_addr` of the trap that a thread is stopped for.
pub fn signal_address(tid: Pid) -> Option<u64> {
    let info = nix::sys::ptrace::getsiginfo(nix::unistd::Pid::from_raw(tid.0)).ok()?;
    // SAFETY: the kernel has filled all of the structure, and the pointer is taken as a number.
    Some(unsafe { info.si_addr() } as u64)
}

/// Whether this processor has these bits of FPCR. It reads those that it lacks as zero.
pub fn float_control_keeps(bits: u64) -> bool {
    let kept: u64;
    // SAFETY: the register has its old value again before any other code runs.
    unsafe {
        std::arch::asm!(
            "mrs {old}, fpcr",
            "orr {kept}, {old}, {bits}",
            "msr fpcr, {kept}",
            "mrs {kept}, fpcr",
            "msr fpcr, {old}",
            old = out(reg) _,
            kept = out(reg) kept,
            bits = in(reg) bits,
            options(nomem, nostack),
        );
    }
    kept & bits == bits
}
