//! The trace of one rank's MPI calls: a [`Header`], and then [`Event`]s in the order of the calls.
//!
//! The recorder writes it under `whyhang check`, and only the same build of whyhang reads it. A
//! trace needs nothing else: it defines each site, module, datatype and object before its first use.
//!
//! This crate has no dependencies, since `agent/build.rs` builds it with rustc alone.
#![no_std]

mod encoding;
mod event;
mod header;
mod list;
pub mod match_order;
mod reader;
#[cfg(test)]
mod tests;
mod values;
mod writer;

use core::ffi::CStr;

pub use self::encoding::{Field, Sink};
pub use self::event::*;
pub use self::header::{Header, TraceState};
pub use self::list::{List, ListIter};
pub use self::reader::{Damaged, Events, Trace};
pub use self::values::*;
pub use self::writer::Writer;

/// Names the folder in which each rank writes `RANK.PID.STARTED.trace`. Without this variable, or
/// without the folder, nothing is traced.
pub const FOLDER_VARIABLE: &CStr = c"WHYHANG_TRACE";
/// The most bytes in a job's traces, in decimal. Each rank has an equal share.
pub const LIMIT_VARIABLE: &CStr = c"WHYHANG_TRACE_LIMIT";
/// The [`match_order`] that ranks force.
pub const MATCH_ORDER_VARIABLE: &CStr = c"WHYHANG_MATCH_ORDER";

pub const FILE_SUFFIX: &str = ".trace";
pub const DEFAULT_LIMIT: u64 = 4 << 30;
