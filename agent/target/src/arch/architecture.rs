//! The processors, and their registers by DWARF number.

use gimli::{AArch64, Register, X86_64};
use object::elf;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Default for Architecture {
    fn default() -> Self {
        Self::HOST
    }
}

impl Architecture {
    pub const HOST: Self = match cfg!(target_arch = "aarch64") {
        true => Self::Aarch64,
        false => Self::X86_64,
    };
    /// As users know them.
    pub const NAMES: &str = "x86-64 or aarch64";
    pub const MAX_CALLEE_SAVED: usize = Self::Aarch64.callee_saved().len();

    pub fn of_elf_machine(machine: elf::Machine) -> Option<Self> {
        match machine {
            elf::EM_X86_64 => Some(Self::X86_64),
            elf::EM_AARCH64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    const fn pick<T: Copy>(self, x86_64: T, aarch64: T) -> T {
        match self {
            Self::X86_64 => x86_64,
            Self::Aarch64 => aarch64,
        }
    }

    pub const fn name(self) -> &'static str {
        self.pick("x86-64", "aarch64")
    }

    pub const fn program_counter(self) -> Register {
        self.pick(X86_64::RA, AArch64::PC)
    }

    pub const fn stack_pointer(self) -> Register {
        self.pick(X86_64::RSP, AArch64::SP)
    }

    pub const fn frame_pointer(self) -> Register {
        self.pick(X86_64::RBP, AArch64::X29)
    }

    /// Where a call leaves the return address, unless it pushes it.
    pub const fn link_register(self) -> Option<Register> {
        self.pick(None, Some(AArch64::X30))
    }

    /// Without the stack pointer. Of a vector register, only the low 64 bits are saved.
    #[rustfmt::skip]
    pub const fn callee_saved(self) -> &'static [Register] {
        use {AArch64 as A, X86_64 as X};
        self.pick::<&[Register]>(
            &[X::RBX, X::RBP, X::R12, X::R13, X::R14, X::R15],
            &[
                A::X19, A::X20, A::X21, A::X22, A::X23, A::X24, A::X25, A::X26, A::X27, A::X28, A::X29,
                A::V8, A::V9, A::V10, A::V11, A::V12, A::V13, A::V14, A::V15,
            ],
        )
    }

    pub(super) const fn syscall_arguments(self) -> [Register; 6] {
        use {AArch64 as A, X86_64 as X};
        self.pick(
            [X::RDI, X::RSI, X::RDX, X::R10, X::R8, X::R9],
            [A::X0, A::X1, A::X2, A::X3, A::X4, A::X5],
        )
    }

    /// A function may use this much below its stack pointer.
    pub const fn red_zone(self) -> u64 {
        self.pick(128, 0)
    }

    /// No process has memory from here on, unless it asks for more address bits.
    pub const fn user_space_end(self) -> u64 {
        self.pick(1 << 47, 1 << 48)
    }
}
