//! All that depends on the processor architecture. Each architecture provides the same names.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod unwind_table;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use unwind_table::OUTERMOST_EVERYWHERE;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
