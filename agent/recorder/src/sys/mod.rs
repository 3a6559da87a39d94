//! The kernel, the C library and the dynamic loader, as far as the recorder needs them.

mod elf;
mod file;
mod foreign;
mod modules;
pub mod originals;
mod process;
mod spin_lock;
mod symbols;
mod unwind;
mod weak;

pub use elf::DynamicTables;
pub use file::{AT_FDCWD, Errno, File, Mapping, duplicate, read_link};
pub use foreign::{Arguments, Function, Pointer};
pub use modules::{
    LoadedModule, ModuleName, await_loader, find_module, load_count, module_of, span_of,
};
pub use process::*;
pub use spin_lock::SpinLock;
pub use symbols::{global_symbol, next_symbol};
pub use unwind::{Callers, backtrace, own_stack};
