//! What every way to read queues provides.

use std::ffi::OsString;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::Rank;
use whyhang_model::gap::{QueueReason, Reason};
use whyhang_target::arch::Architecture;

use crate::rank_queues::RankQueues;

pub struct QueueOptions {
    /// The queue library that the user has named.
    pub library: Option<OsString>,
}

/// One value reads all ranks of a host, one after another, so it can keep what they have in common.
///
/// `space` is a core, or a live rank that is not stopped. A reader bounds its own time.
pub trait QueueReader {
    /// For the log.
    fn name(&self) -> &'static str;

    /// A list that may be incomplete must come with a gap, or not at all.
    fn read(&mut self, rank: Rank, space: &AddressSpace) -> Result<RankQueues, QueueError>;

    /// Whether it may have to run a calibration job first.
    fn calibrates(&self) -> bool {
        false
    }

    /// A number that changes when the rank sends a message, if its MPI keeps one.
    fn progress_counter(&mut self, _rank: Rank, _space: &AddressSpace) -> Option<u64> {
        None
    }

    /// For an MPI without such a counter: a number that only the rank's communication changes. It
    /// misses some, and may return to an earlier value, so equal numbers show nothing.
    fn traffic(&mut self, _space: &AddressSpace) -> Option<u64> {
        None
    }
}

/// A core of another processor names libraries that cannot be loaded here.
pub fn require_own_processor(space: &AddressSpace) -> Result<(), QueueReason> {
    match space.architecture() {
        Architecture::HOST => Ok(()),
        other => Err(QueueReason::OtherProcessor {
            processor: other.name().into(),
        }),
    }
}

pub enum QueueError {
    /// The rank's MPI or transport is not one that this reader reads. The reason is reported only
    /// if all other readers decline too.
    NotMine(Option<QueueReason>),
    /// It is, and its queues could not be read.
    Failed(Reason),
}
