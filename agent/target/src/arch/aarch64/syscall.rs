//! Telling a thread's system call from its code. The kernel forgets the call before it lets a
//! tracer or a core see the registers, and sets the thread back if it means to repeat the call.

use gimli::AArch64;
use nix::libc;
use syscalls::aarch64::Sysno;

use super::INSTRUCTION_BYTES;
use crate::arch::syscall::Syscall;
use crate::arch::{Architecture, Registers};
use crate::memory::Memory;

/// `svc #0`
pub const SVC: [u8; 4] = 0xd400_0001u32.to_le_bytes();

pub const KILL: u64 = Sysno::kill as u64;
pub const TGKILL: u64 = Sysno::tgkill as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SyscallPhase {
    /// It is about to make the call, for the first time or again.
    Before,
    /// The result has replaced the first argument.
    After,
}

pub fn phase(pc: u64, memory: &impl Memory) -> Option<SyscallPhase> {
    let is_call = |address| memory.array(address) == Some(SVC);
    match is_call(pc) {
        true => Some(SyscallPhase::Before),
        false => is_call(pc.wrapping_sub(INSTRUCTION_BYTES)).then_some(SyscallPhase::After),
    }
}

/// The call that a dump has broken off. A first argument that is lost is given as -1.
pub(in crate::arch) fn interrupted(registers: &Registers, memory: &impl Memory) -> Option<Syscall> {
    let passed_in = Architecture::Aarch64.syscall_arguments();
    let mut arguments = passed_in.map(|register| registers.get(register).unwrap_or(0));
    if phase(registers.pc(), memory)? == SyscallPhase::After {
        (arguments[0] as i64 == -i64::from(libc::EINTR)).then_some(())?;
        arguments[0] = u64::MAX;
    }
    Some((registers.get(AArch64::X8)? as i32 as i64, arguments))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Copies;

    #[test]
    fn a_dumped_thread_slept_only_if_its_call_was_interrupted_or_rewound() {
        let mut memory = Copies::default();
        memory.insert(0x1000, [SVC, [0; 4], [0; 4]].concat());
        let call = |pc, x0: i64| {
            let mut values = [98; 33];
            (values[0], values[32]) = (x0 as u64, pc);
            let registers = Registers::numbered(Architecture::Aarch64, &values);
            interrupted(&registers, &memory).map(|(number, arguments)| (number, arguments[0]))
        };
        assert_eq!(call(0x1000, 5), Some((98, 5)));
        assert_eq!(call(0x1004, -4), Some((98, u64::MAX)));
        assert_eq!([call(0x1004, 0), call(0x1008, -4)], [None; 2]);
    }
}
