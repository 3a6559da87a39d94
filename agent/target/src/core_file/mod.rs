//! The core file of one process, plain or compressed.

pub mod file;
pub mod layout;
pub mod notes;
pub mod packing;
pub mod spool;
