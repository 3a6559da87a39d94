//! aarch64.

/// As much code as a breakpoint replaces.
pub type CodeUnit = u32;

/// `brk #0`.
pub const BREAKPOINT_INSTRUCTION: CodeUnit = 0xd420_0000;
