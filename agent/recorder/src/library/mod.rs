//! The MPI library in this process: where its functions are, and what its ABI is.

mod abi;
mod constants;
pub mod datatypes;
mod detect;
mod groups;
pub mod local_calls;
mod lookup;
mod queries;
mod symbols;
mod topology;
pub mod world;

pub use abi::MpiAbi;
pub use lookup::{AbiFamily, Implementation, MPI_LIBRARY_NAMES, MpiLibrary, find_library};
pub use queries::Query;
pub use symbols::{AddressTable, MpiSymbol};
pub use topology::Neighbours;
