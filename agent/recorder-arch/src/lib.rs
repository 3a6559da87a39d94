//! All that depends on the processor in the recorder. Each architecture provides the same names.
#![no_std]

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod unwind_table;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
