//! Containers on `malloc`, since there is no `std`. When memory or a limit runs out, they say so
//! and stay usable.

mod array;
mod hash;
mod interner;
mod map;
mod pool;
mod slab;
mod spin_lock;

pub use array::{Array, RawBuffer, Zeroable};
pub use hash::{hash_index, hash_words};
pub use interner::{Interner, Keyed};
pub use map::Map;
pub use pool::{Pool, leak};
pub use slab::Slab;
pub use spin_lock::SpinLock;
