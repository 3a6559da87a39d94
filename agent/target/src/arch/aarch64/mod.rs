//! aarch64.

#[cfg(target_arch = "aarch64")]
pub mod debugging;
#[cfg(target_arch = "aarch64")]
mod float_registers;
pub(super) mod register_sets;
pub mod signal_frame;
#[cfg(target_arch = "aarch64")]
pub mod stopped_thread;
#[cfg(target_arch = "aarch64")]
mod sys;
pub mod syscall;
#[cfg(target_arch = "aarch64")]
pub mod trampoline;

/// Where Debian keeps this processor's libraries, below a prefix.
pub const MULTIARCH_FOLDER: &str = "lib/aarch64-linux-gnu";

/// Below the folder that has `lib64`.
pub const FEDORA_OPEN_MPI_HEADERS: &str = "include/openmpi-aarch64";

pub const INSTRUCTION_BYTES: u64 = 4;
