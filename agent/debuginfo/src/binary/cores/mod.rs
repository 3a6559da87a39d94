//! The address space of a core file, completed from the binaries that it names.

pub mod binaries;
pub mod mappings;
pub mod memory;
