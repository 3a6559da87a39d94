//! The address space of a core file, completed from the binaries that it names.

pub mod mappings;
pub mod memory;
pub mod search;
