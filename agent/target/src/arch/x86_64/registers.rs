//! The x86-64 registers that unwinding needs, by their DWARF numbers.

use gimli::{Register, X86_64};
use nix::libc::user_regs_struct;

const COUNT: usize = 17;

/// A function may use this much below its stack pointer.
pub const RED_ZONE: u64 = 128;

/// All general registers of a thread, as ptrace and core files give them.
pub type RawRegisters = user_regs_struct;

pub fn thread_pointer(all: &RawRegisters) -> u64 {
    all.fs_base
}

/// Each register's value, or the knowledge that it is lost.
#[derive(Clone, Copy, Default)]
pub struct Registers([Option<u64>; COUNT]);

impl Registers {
    pub const CALLEE_SAVED: [Register; 6] = [
        X86_64::RBX,
        X86_64::RBP,
        X86_64::R12,
        X86_64::R13,
        X86_64::R14,
        X86_64::R15,
    ];

    /// All that the kernel shows of a thread that is not stopped.
    pub fn at_kernel_entry(pc: u64, sp: u64, arguments: Option<[u64; 6]>) -> Self {
        use X86_64 as R;
        let mut registers = Self::default().with_frame(pc, sp);
        let passed_in = [R::RDI, R::RSI, R::RDX, R::R10, R::R8, R::R9];
        for (register, value) in passed_in.into_iter().zip(arguments.into_iter().flatten()) {
            registers.set(register, Some(value));
        }
        registers
    }

    pub fn with_frame(mut self, pc: u64, sp: u64) -> Self {
        self.set(X86_64::RA, Some(pc));
        self.set(X86_64::RSP, Some(sp));
        self
    }

    /// Only the given registers.
    pub fn keep(&self, kept: &[Register]) -> Self {
        let mut registers = Self::default();
        for &register in kept {
            registers.set(register, self.get(register));
        }
        registers
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    pub fn pc(&self) -> u64 {
        self.get(X86_64::RA).unwrap_or(0)
    }

    pub fn sp(&self) -> u64 {
        self.get(X86_64::RSP).unwrap_or(0)
    }

    /// The first two arguments of the system call that the thread is in, or has just left.
    pub fn first_syscall_arguments(&self) -> [Option<u64>; 2] {
        [X86_64::RDI, X86_64::RSI].map(|register| self.get(register))
    }

    /// The values of all but the program counter, if all are known.
    pub fn general(&self) -> Option<Vec<u64>> {
        self.0[..COUNT - 1].iter().copied().collect()
    }
}

impl From<&user_regs_struct> for Registers {
    fn from(r: &user_regs_struct) -> Self {
        let values = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15, r.rip,
        ];
        Self(values.map(Some))
    }
}
