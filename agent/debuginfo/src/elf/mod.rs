//! ELF files: their sections, their symbols, and the debug files that belong to them.

pub(crate) mod debug_files;
mod file;
mod imports;
mod location;
mod section;
mod symbol_table;

pub use file::Elf;
pub use imports::Imports;
pub use location::FileLocation;
pub(crate) use location::under;
pub use section::{SectionData, StoredSection};
pub use symbol_table::{FunctionSymbol, SymbolTable};
