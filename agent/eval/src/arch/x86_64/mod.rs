//! x86-64, with the System V ABI.

mod calling_convention;
mod registers;
mod thread_local;

pub use calling_convention::return_location;
pub use registers::register_named;
pub use thread_local::{executable_tls_block, library_tls_block};

/// The size of user space.
pub const ADDRESSABLE_BYTES: u64 = 1 << 47;
/// Of an instruction that makes a tail call.
pub const MAX_JUMP_BYTES: u64 = 7;
