//! All that depends on the processor.
//!
//! What only reads a process knows both processors, since a login node reads the cores of the other
//! kind. What needs ptrace is built for this host's alone.

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("whyhang runs on Linux, on x86-64 and aarch64 only");

pub mod aarch64;
mod architecture;
mod core_format;
mod registers;
pub mod signal_frame;
pub mod syscall;
pub mod x86_64;

#[cfg(target_arch = "aarch64")]
use self::aarch64 as host;
pub use self::architecture::Architecture;
pub use self::core_format::DumpedRegisters;
pub use self::host::stopped_thread::{self, RawRegisters};
pub use self::host::{FEDORA_OPEN_MPI_HEADERS, MULTIARCH_FOLDER, debugging, trampoline};
pub use self::registers::Registers;
#[cfg(target_arch = "x86_64")]
use self::x86_64 as host;
