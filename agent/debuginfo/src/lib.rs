//! From the addresses of a target to binaries, functions, lines and callers.
//!
//! Each module uses only those before it: `arch`, `demangle` and `elf`; `cfi` and `dwarf`;
//! `cache`; `binary`; `address_space`; `unwind`; `symbols`.

pub mod address_space;
pub mod arch;
pub mod binary;
pub mod cache;
pub mod cfi;
pub mod demangle;
pub mod dwarf;
pub mod elf;
pub mod symbols;
pub mod unwind;
