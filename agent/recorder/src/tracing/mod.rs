//! The trace that `whyhang check` reads, and the tables that writing it takes.

pub mod buffers;
pub mod datatypes;
mod file;
pub mod match_order;
pub mod objects;
mod placement;
mod process;
pub mod requests;
pub mod scratch;
pub mod sites;
pub mod stand_ins;
mod tracer;

pub use process::{begin, is_requested};
pub use tracer::{Tracer, is_active, stop, with_tracer};
