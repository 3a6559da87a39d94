//! x86-64.

pub(super) mod core_format;
#[cfg(target_arch = "x86_64")]
pub mod debugging;
pub(super) mod signal_frame;
#[cfg(target_arch = "x86_64")]
pub mod stopped_thread;
#[cfg(target_arch = "x86_64")]
pub mod trampoline;

/// Where Debian keeps this processor's libraries, below a prefix.
pub const MULTIARCH_FOLDER: &str = "lib/x86_64-linux-gnu";

/// Below the folder that has `lib64`.
pub const FEDORA_OPEN_MPI_HEADERS: &str = "include/openmpi-x86_64";

/// The length of the instruction that makes a system call.
const SYSCALL_BYTES: u64 = 2;
