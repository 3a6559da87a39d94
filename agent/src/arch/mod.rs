//! What the agent itself must know of the processor.

mod x86_64;

pub use x86_64::*;
