//! What single instructions do to numbers and to memory, and which of them call an import.

use whyhang_model::debug::InvalidOperation;
use whyhang_target::arch::Architecture::{self, Aarch64, X86_64};

use super::aarch64::operations as aarch64;
use super::x86_64::operations as x86_64;

/// For the instruction that `code` begins with.
pub fn invalid_operation(architecture: Architecture, code: &[u8]) -> InvalidOperation {
    match architecture {
        X86_64 => x86_64::invalid_operation(code),
        Aarch64 => aarch64::invalid_operation(code),
    }
}

/// That of all instructions, if they have but one.
pub fn fixed_length(architecture: Architecture) -> Option<u64> {
    (architecture == Aarch64).then_some(whyhang_target::arch::aarch64::INSTRUCTION_BYTES)
}

/// Whether the last instruction of `code` reads its operand in memory, and does not only write it.
/// `code` begins with an instruction. None unless the last one has just one such operand.
pub fn last_reads_memory(architecture: Architecture, code: &[u8]) -> Option<bool> {
    match architecture {
        X86_64 => x86_64::last_reads_memory(code),
        Aarch64 => aarch64::last_reads_memory(code),
    }
}

/// The stubs in a linkage table, which lies at `start`, each with the slot that it jumps through.
pub fn stubs(architecture: Architecture, table: &[u8], start: u64) -> Vec<(u64, u64)> {
    match architecture {
        X86_64 => x86_64::stubs(table, start).collect(),
        Aarch64 => aarch64::stubs(table, start),
    }
}

/// The calls and jumps that go straight through a slot, as with `-fno-plt`, each with that slot.
/// The code is not decoded in order, so the caller must know the slot that it wants.
pub fn slot_calls(architecture: Architecture, code: &[u8], start: u64) -> Vec<(u64, u64)> {
    match architecture {
        X86_64 => x86_64::slot_calls(code, start).collect(),
        Aarch64 => aarch64::slot_calls(code, start).collect(),
    }
}
