//! aarch64, with the AAPCS64.

mod calling_convention;
mod registers;
mod thread_local;

pub use calling_convention::return_location;
pub use registers::register_named;
pub(super) use thread_local::{executable_tls_block, tls_slot};

use crate::types::{BaseClass, Type};

pub fn character() -> Type {
    Type::base("char", BaseClass::Character { is_signed: false }, 1)
}
