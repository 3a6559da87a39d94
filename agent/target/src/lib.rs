//! Reading and controlling a target, which is a live process or a core file, without harming it.

pub mod arch;
pub mod cache;
pub mod core_file;
pub mod files;
pub mod memory;
pub mod own_fault;
pub mod panics;
pub mod process;
pub mod sync;
pub mod timeout;
pub mod workers;
