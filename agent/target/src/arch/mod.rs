//! All that depends on the processor.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("whyhang runs on x86-64 Linux only");

mod x86_64;

pub use x86_64::*;
