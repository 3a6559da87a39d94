//! The counts of each communicator's latest collective calls.

use super::RawArray;

/// How many different sets of counts a communicator remembers.
pub const KEPT_COUNTS: usize = 16;
/// The counts of further communicators are not kept.
pub const MAX_COUNTED_OBJECTS: usize = 1024;
/// Of all communicators together. A call that would exceed it is not kept.
pub const MAX_RUNS: usize = 1 << 17;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ObjectCounts {
    pub object: u64,
    /// The place of the latest in `calls`.
    pub latest: u64,
    pub calls: [RecordedCounts; KEPT_COUNTS],
}

/// Consecutive calls with the same counts.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RecordedCounts {
    /// The numbers of the first and the last. `first` is zero while the entry is written.
    pub first: u64,
    pub last: u64,
    pub summary: CountSummary,
    /// Pairs of words: the first and the last of some peers, in the communicator's own numbering,
    /// and the bytes for each. Those that are sent come first.
    pub runs: RawArray,
    /// The recorder's own.
    pub capacity: u64,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct CountSummary {
    pub site: u64,
    pub call: u32,
    pub root: i32,
    /// The bytes of a broadcast or a reduction. For other calls, how many runs are sent.
    pub amount: u64,
}

pub const fn join_peers(first: u32, last: u32) -> u64 {
    (last as u64) << 32 | first as u64
}

pub const fn split_peers(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}
