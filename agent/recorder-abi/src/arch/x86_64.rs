//! x86-64.

/// `int3`.
pub const BREAKPOINT_INSTRUCTION: u8 = 0xcc;
