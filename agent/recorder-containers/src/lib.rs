//! Containers on `malloc`, since there is no `std`. When memory or a limit runs out, they say so
//! and stay usable.
#![no_std]

mod array;
mod hash;
mod interner;
mod map;
mod marks;
mod pool;
mod slab;

pub use array::{Array, RawBuffer, Zeroable};
pub use hash::{hash_index, hash_words};
pub use interner::{Interner, Keyed};
pub use map::Map;
pub use marks::Marks;
pub use pool::{Pool, leak};
pub use slab::Slab;
