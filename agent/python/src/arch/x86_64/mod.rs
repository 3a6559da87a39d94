//! x86-64.

mod emulator;

pub use emulator::values_after_return;

/// Where glibc's thread descriptor has the kernel's id of the thread.
pub const PTHREAD_TID_OFFSET: u64 = 0x2d0;
