//! The registers that unwinding follows, by their DWARF numbers.

use gimli::{AArch64, Register};
use whyhang_model::Pid;

use super::Architecture;
use super::aarch64::syscall::TGKILL;

/// aarch64 has the most: x0 to x30, sp, pc, the vector length, and the low halves of v8 to v15.
const SLOTS: usize = 42;

/// Each register's value, or the knowledge that it is lost.
#[derive(Clone, Copy)]
pub struct Registers {
    architecture: Architecture,
    /// A bit for each slot.
    known: u64,
    values: [u64; SLOTS],
}

impl Registers {
    pub const fn unknown(architecture: Architecture) -> Self {
        Self {
            architecture,
            known: 0,
            values: [0; SLOTS],
        }
    }

    /// `values` are those from number 0 up to the program counter.
    pub(super) fn numbered(architecture: Architecture, values: &[u64]) -> Self {
        let mut registers = Self::unknown(architecture);
        for (number, &value) in (0..=architecture.program_counter().0).zip(values) {
            registers.set(Register(number), Some(value));
        }
        registers
    }

    /// All that the kernel shows of a thread that is not stopped.
    pub fn at_kernel_entry(pc: u64, sp: u64, arguments: Option<[u64; 6]>) -> Self {
        let mut registers = Self::unknown(Architecture::HOST).with_frame(pc, sp);
        let passed_in = Architecture::HOST.syscall_arguments();
        for (register, value) in passed_in.into_iter().zip(arguments.into_iter().flatten()) {
            registers.set(register, Some(value));
        }
        registers
    }

    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    pub fn with_frame(mut self, pc: u64, sp: u64) -> Self {
        self.set(self.architecture.program_counter(), Some(pc));
        self.set(self.architecture.stack_pointer(), Some(sp));
        self
    }

    /// Only the given registers, and the vector length, which no call changes.
    pub fn keep(&self, kept: &[Register]) -> Self {
        let slots = (kept.iter().chain([&AArch64::VG])).filter_map(|&it| self.slot(it));
        Self {
            known: self.known & slots.fold(0, |all, slot| all | 1 << slot),
            ..*self
        }
    }

    fn slot(&self, register: Register) -> Option<usize> {
        let slot = match (self.architecture, register) {
            (_, Register(number)) if number <= self.architecture.program_counter().0 => number,
            (Architecture::Aarch64, AArch64::VG) => 33,
            (Architecture::Aarch64, Register(number @ 72..=79)) => number - 72 + 34,
            _ => return None,
        };
        Some(slot.into())
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        let slot = self.slot(register)?;
        (self.known >> slot & 1 != 0).then_some(self.values[slot])
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.slot(register) {
            self.known = self.known & !(1 << slot) | u64::from(value.is_some()) << slot;
            self.values[slot] = value.unwrap_or(0);
        }
    }

    pub fn pc(&self) -> u64 {
        self.get(self.architecture.program_counter()).unwrap_or(0)
    }

    pub fn sp(&self) -> u64 {
        self.get(self.architecture.stack_pointer()).unwrap_or(0)
    }

    /// The values of the callee-saved registers.
    pub fn preserved(&self) -> impl Iterator<Item = Option<u64>> {
        (self.architecture.callee_saved().iter()).map(|&register| self.get(register))
    }

    /// For a thread that has just left a system call: whether that looks like `tgkill` of itself.
    pub fn has_signalled_itself(&self, pid: Pid, tid: Pid) -> bool {
        let [first, second, ..] = self.architecture.syscall_arguments();
        let (register, wanted) = match self.architecture {
            Architecture::X86_64 => (first, pid.0 as u64),
            Architecture::Aarch64 => (AArch64::X8, TGKILL),
        };
        (self.get(register), self.get(second)) == (Some(wanted), Some(tid.0 as u64))
    }

    /// The values of the general registers and the stack pointer, if all are known.
    pub fn general(&self) -> Option<Vec<u64>> {
        let numbers = 0..self.architecture.program_counter().0;
        numbers.map(|number| self.get(Register(number))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_keeps_the_saved_registers_and_the_vector_length() {
        let mut own = Registers::numbered(Architecture::Aarch64, &[7; 33]);
        own.set(AArch64::VG, Some(8));
        own.set(AArch64::V15, Some(9));
        own.set(AArch64::V16, Some(10));
        let caller = own.keep(Architecture::Aarch64.callee_saved());
        let asked = [19, 30, 46, 79, 80].map(|number| caller.get(Register(number)));
        assert_eq!(asked, [Some(7), None, Some(8), Some(9), None]);
        assert_eq!((own.general(), caller.general()), (Some(vec![7; 32]), None));
    }
}
