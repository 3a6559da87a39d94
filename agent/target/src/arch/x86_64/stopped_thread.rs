//! The registers of a thread that this one traces, and the system call that they show.

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use whyhang_model::Pid;

use crate::arch::syscall::Syscall;
use crate::arch::{Architecture, Registers};
use crate::memory::Memory;

const ERESTARTNOHAND: i64 = 514;
const SYS_IO_PGETEVENTS: i64 = 333;

/// Further calls that the kernel resumes after a stop, unnoticed by the program.
pub(crate) const RESUMED: &[i64] = &[libc::SYS_poll, libc::SYS_select, libc::SYS_pause];
/// Further calls that did nothing when they fail with EINTR.
pub(crate) const REPEATABLE: &[i64] = &[libc::SYS_epoll_wait, SYS_IO_PGETEVENTS];
/// The kernel itself lets a handler that is due break off a call that [`repeated`] has set up.
pub(crate) const REPEAT_YIELDS_TO_HANDLERS: bool = true;

pub type RawRegisters = user_regs_struct;

pub fn read(tid: Pid, _: &impl Memory) -> nix::Result<RawRegisters> {
    ptrace::getregs(nix::unistd::Pid::from_raw(tid.0))
}

pub(crate) fn write(tid: Pid, all: &RawRegisters) -> nix::Result<()> {
    ptrace::setregs(nix::unistd::Pid::from_raw(tid.0), *all)
}

pub fn thread_pointer(all: &RawRegisters) -> u64 {
    all.fs_base
}

impl From<&RawRegisters> for Registers {
    fn from(r: &RawRegisters) -> Self {
        let values = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15, r.rip,
        ];
        Self::numbered(Architecture::X86_64, &values)
    }
}

/// Without what the stop itself has changed, so that samples can be compared.
pub(crate) fn as_sampled(all: &RawRegisters) -> Registers {
    Registers::from(all)
}

/// For a thread that is not stopped. glibc's descriptor of a thread begins with its own address.
pub(crate) fn thread_pointer_near(robust_list: u64, memory: &impl Memory) -> Option<u64> {
    const REACH: u64 = 1024;
    let start = robust_list.checked_sub(REACH)?;
    let bytes = memory.bytes(start, REACH as usize);
    let mut words = (start..).step_by(8).zip(bytes.as_chunks().0);
    words.find_map(|(at, &word)| (u64::from_le_bytes(word) == at).then_some(at))
}

/// What a thread that is not stopped has as all others of this host do.
pub(crate) fn with_host_defaults(registers: Registers) -> Registers {
    registers
}

/// The call that the thread is in, or is on its way out of.
pub(crate) fn current_call(all: &RawRegisters) -> Option<Syscall> {
    let number = all.orig_rax as i64;
    (number >= 0).then(|| (number, arguments(all)))
}

pub(super) fn arguments(all: &RawRegisters) -> [u64; 6] {
    [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9]
}

pub(super) fn set_arguments(all: &mut RawRegisters, arguments: [u64; 6]) {
    [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9] = arguments;
}

/// Of the call that the thread is on its way out of. A thread can be stopped again after the kernel
/// has set it up to repeat its call. The call's number is then where a count would be, but the
/// thread is back before the instruction that `rcx` follows.
pub(crate) fn result(all: &RawRegisters) -> Option<i64> {
    (current_call(all).is_some() && all.rip == all.rcx).then_some(all.rax as i64)
}

/// The registers with which the thread makes its call again.
pub(crate) fn repeated(mut all: RawRegisters) -> RawRegisters {
    all.rax = -ERESTARTNOHAND as u64;
    all
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Each register has another value.
    #[allow(unsafe_code)]
    pub fn distinct() -> RawRegisters {
        // SAFETY: the structure is just that many words.
        unsafe { std::mem::transmute::<[u64; 27], _>(std::array::from_fn(|at| at as u64 + 1)) }
    }

    #[test]
    fn a_call_that_is_about_to_be_repeated_has_returned_nothing() {
        let mut all = distinct();
        (all.orig_rax, all.rax, all.rip, all.rcx) = (44, 44, 0x1002, 0x1002);
        assert_eq!(result(&all), Some(44));
        all.rip -= 2;
        assert_eq!(result(&all), None);
    }
}
