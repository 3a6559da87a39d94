//! x86-64.

/// As much code as a breakpoint replaces.
pub type CodeUnit = u8;

/// `int3`.
pub const BREAKPOINT_INSTRUCTION: CodeUnit = 0xcc;
