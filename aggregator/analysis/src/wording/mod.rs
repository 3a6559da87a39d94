//! The one place where the facts that agents send are put into words.

pub mod arrays;
pub mod english;
pub mod error_classes;
pub mod gaps;
pub mod match_order;
pub mod panic;
pub mod recorder_setup;
pub mod refusals;
