//! The offsets of the releases that do not publish them. They depend on the sizes of C types such
//! as `pthread_mutex_t`, and so on the architecture.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
