//! x86-64.

pub mod debugging;
mod registers;

pub use registers::{RED_ZONE, Registers};
