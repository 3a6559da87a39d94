//! From the addresses of a target to binaries, functions, lines and callers.

pub mod binary;
pub mod dwarf;
pub mod symbols;
pub mod unwind;
