//! The one place where the facts that agents send are put into words.

pub mod gaps;
pub mod recorder_setup;
pub mod refusals;
