//! The one place where the facts that agents send are put into words.

pub(crate) mod english;
pub mod gaps;
