//! The core file of one process, plain or compressed.

pub mod compression;
mod file;
pub mod layout;
pub mod notes;
mod unpacked;

pub use self::file::CoreFile;
