//! The core file of one process, plain or compressed.

pub mod compression;
mod file;
pub mod layout;
pub mod notes;
#[cfg(test)]
mod tests;
mod unpacked;

pub use self::file::CoreFile;
