//! All that depends on the processor. Each binary says which one its code is for.

pub mod aarch64;
mod x86_64;

use std::ops::Range;

use whyhang_debuginfo::binary::Binary;
use whyhang_debuginfo::elf::Elf;
use whyhang_eval::Storage;
use whyhang_target::arch::Architecture;

/// How far before a jump its compare, or the load from its table, is looked for.
const LOOK_BACK: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Callee {
    Direct(u64),
    /// The address of a pointer to it, as in the global offset table.
    Slot(u64),
    Unknown,
}

pub enum Flow {
    Next,
    Call(Callee),
    Jump(Callee),
    /// To one of `targets`. That of a conditional jump comes before the next instruction.
    Branch {
        targets: Vec<u64>,
        /// The address of the instruction whose result it tests.
        compare: u64,
        /// It compares a counter with a constant.
        counts_to_constant: bool,
    },
    Return,
    Trap,
}

/// The instructions of a function, whose code lies in `ranges`, in the order of those.
pub fn decode(elf: &Elf, ranges: &[Range<u64>]) -> Vec<(Range<u64>, Flow)> {
    match elf.architecture() {
        Architecture::X86_64 => x86_64::decode(elf, ranges),
        Architecture::Aarch64 => aarch64::decode(elf, ranges),
    }
}

/// The pointer through which a stub of the procedure linkage table jumps.
pub fn stub_slot(elf: &Elf, address: u64) -> Option<u64> {
    match elf.architecture() {
        Architecture::X86_64 => x86_64::stub_slot(elf, address),
        Architecture::Aarch64 => aarch64::stub_slot(elf, address),
    }
}

/// What the instruction at `compare` reads, and what its block, from `start` on, has loaded into
/// those registers. Each comes with the address at which it is read.
pub fn compared(binary: &Binary, start: u64, compare: u64) -> Vec<(u64, Storage)> {
    match binary.elf.architecture() {
        Architecture::X86_64 => x86_64::compared(&binary.elf, start, compare),
        Architecture::Aarch64 => aarch64::compared(binary, start, compare),
    }
}
