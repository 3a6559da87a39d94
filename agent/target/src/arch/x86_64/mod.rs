//! x86-64.

pub mod core_format;
pub mod debugging;
mod registers;
pub mod signal_frame;
pub mod syscall;
pub mod trampoline;

pub use registers::{RED_ZONE, RawRegisters, Registers, thread_pointer};

/// As users know it.
pub const NAME: &str = "x86-64";

/// Where Debian keeps this processor's libraries, below a prefix.
pub const MULTIARCH_FOLDER: &str = "lib/x86_64-linux-gnu";

/// Below the folder that has `lib64`.
pub const FEDORA_OPEN_MPI_HEADERS: &str = "include/openmpi-x86_64";
