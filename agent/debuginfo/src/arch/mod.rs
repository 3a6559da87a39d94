//! All that depends on the processor: machine code, the layout of frames, and relocations.

pub mod aarch64;
pub mod control_flow;
pub mod operations;
mod x86_64;

use whyhang_target::arch::Architecture;

/// What the unwinder reads from a processor's machine code.
pub(crate) trait InstructionSet: Sync {
    /// The first instruction of `code`, which lies at `address`.
    fn decode(&self, code: &[u8], address: u64) -> Option<Instruction>;

    /// How many bytes before a return address tell about its call.
    fn call_bytes(&self) -> usize;

    /// The target of the call that `code` ends in, if the code alone gives it. It ends at `end`.
    fn named_call(&self, code: &[u8], end: u64) -> Option<BranchTarget>;

    fn ends_in_indirect_call(&self, code: &[u8]) -> bool;

    /// The jumps in `code`, which lies at `start`, each with its address. Instructions are not
    /// decoded in order, so the caller must discard targets that make no sense.
    fn jumps(&self, code: &[u8], start: u64) -> Vec<(u64, BranchTarget)>;

    /// Where the linker's stub at `address` leads, if it is one.
    fn stub_target(&self, code: &[u8], address: u64) -> Option<BranchTarget>;

    /// Whether `code`, which lies at `start`, has an instruction that only spin loops have.
    fn has_spin_hint(&self, code: &[u8], start: u64) -> bool;

    /// How far below its frame pointer a function with the usual prologue keeps its stack pointer.
    fn fixed_frame_size(&self, _code: &[u8]) -> Option<u64> {
        None
    }

    /// The relocation that adds the load bias to a link-time address.
    fn relative_relocation(&self) -> u32;
}

pub(crate) fn instruction_set(architecture: Architecture) -> &'static dyn InstructionSet {
    match architecture {
        Architecture::X86_64 => &x86_64::X86_64,
        Architecture::Aarch64 => &aarch64::Aarch64,
    }
}

/// No stub of a linker is longer, up to the end of its jump.
pub(crate) const MAX_STUB_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BranchTarget {
    Direct(u64),
    /// The address of a pointer to the target, as in the global offset table.
    Slot(u64),
}

pub(crate) struct Instruction {
    /// The address that follows it.
    pub next: u64,
    pub flow: Flow,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flow {
    Next,
    Jump(u64),
    ConditionalJump(u64),
    Call,
    /// A return, a trap, or a jump to a computed address.
    Other,
}
