//! x86-64.

pub mod core_format;
pub mod debugging;
mod registers;
pub mod signal_frame;
pub mod syscall;
pub mod trampoline;

pub use registers::{RED_ZONE, RawRegisters, Registers};

/// As users know it.
pub const NAME: &str = "x86-64";
