//! The MPI library in this process: where its functions are, and what its ABI is.

mod abi;
mod groups;
mod lookup;
mod symbols;
mod topology;

pub use abi::{MpiAbi, Query};
pub use lookup::{AbiFamily, MPI_LIBRARY_NAMES, MpiLibrary, find_library};
pub use symbols::{AddressTable, MpiSymbol};
