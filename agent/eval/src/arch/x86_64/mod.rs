//! x86-64, with the System V ABI.

mod calling_convention;
mod registers;
mod thread_local;

pub use calling_convention::return_location;
pub use registers::register_named;
pub(super) use thread_local::{executable_tls_block, tls_slot};
