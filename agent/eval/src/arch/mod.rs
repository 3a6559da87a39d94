//! All that depends on the processor: register names, the calling convention and thread-local storage.

mod x86_64;

pub use x86_64::*;

/// Where a function leaves its result. Registers are given by their DWARF numbers.
pub enum ReturnLocation {
    /// In memory, at the address that this register holds.
    Indirect(u16),
    Register(u16),
    /// In parts of `bits` each: a register and a byte offset in it, or None for padding.
    Pieces {
        bits: u64,
        parts: [Option<(u16, u64)>; 2],
    },
}
