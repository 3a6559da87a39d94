//! What the reader of Python must know of the processor.

mod x86_64;

pub use x86_64::*;

/// Where a value leaves a function.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueSink {
    /// It is the function's result.
    Return,
    /// It is the first argument of a call to this function.
    Call(u64),
}
