//! A reason to hold a rank, before the stop is reported.

use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_model::debug::Cause;
use whyhang_model::{Pid, SourceLine, Value};

pub struct PendingStop {
    pub tid: Pid,
    pub cause: Cause,
    /// See [`StopPosition`](super::frames::StopPosition).
    pub hidden: Option<usize>,
    pub source: Option<SourceLine>,
    /// The user asked for one instruction, and wants to see which.
    pub is_exact: bool,
    pub values: Vec<(&'static str, Value)>,
    pub finished: Option<Finished>,
    /// The stop is this wave's, and not the thread's.
    pub wave: Option<u64>,
}

/// The function that has just returned.
pub struct Finished {
    pub function: BinaryAddress,
    /// Where it was told to put a large result, on a processor on which it does not return that.
    pub result_address: Option<u64>,
}

impl PendingStop {
    pub fn new(tid: Pid, cause: Cause) -> Self {
        Self {
            tid,
            cause,
            hidden: None,
            source: None,
            is_exact: false,
            values: Vec::new(),
            finished: None,
            wave: None,
        }
    }
}
