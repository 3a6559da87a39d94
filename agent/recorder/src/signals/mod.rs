//! Signals: holding a rank that fails, surviving a killed debugger, and noting what may wake a
//! rank.

mod action;
pub mod defaults;
pub mod failure;
pub mod invalid_operations;
pub mod runtime_handlers;
pub mod timers;
pub mod traps;

pub use action::*;
