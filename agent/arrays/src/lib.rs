//! Arrays of numbers in a process's memory, whatever language has made them.
//!
//! An [`Array`] only says where its elements come from, and operators make new ones without reading
//! any. Summaries and reductions then read a block at a time, so that memory does not grow.

mod array;
mod block;
mod fetch;
pub mod floats;
mod operators;
mod reductions;
mod strided;
mod summary;
#[cfg(test)]
mod tests;

pub use self::array::{Array, Dimension, MAX_ELEMENTS};
pub use self::block::{Element, Item};
pub use self::operators::{Function, Operator};
pub use self::reductions::Extreme;
