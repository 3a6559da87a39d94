//! All that depends on the processor: machine code, register numbers and relocations.

mod x86_64;

pub use x86_64::*;
