//! UCX's tag matching: the pending receives and unexpected messages of a worker.
//!
//! MPICH's netmod ucx and Open MPI's pml ucx both leave matching to UCX. Each has its own way to
//! find its workers, and its own [`TagFormat`]. The lists are the same on every transport and in
//! every thread mode, unless a network card matches tags. Sends are on no list.

mod expected;
mod fields;
mod layout;
mod learn;
mod pool;
mod stack;
mod tag_format;
#[cfg(test)]
mod tests;
mod unexpected;

use whyhang_model::Queue;
use whyhang_target::memory::Memory;

pub use self::fields::WorkerError;
use self::fields::word;
pub use self::layout::WorkerLayout;
use self::layout::{request, tag_match};
pub use self::learn::learn;
pub use self::tag_format::{Envelope, TagFormat};

/// A pending receive or an unexpected message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaggedEntry {
    pub queue: Queue,
    /// Of its request or descriptor.
    pub address: u64,
    /// Of a `matched` receive, that of its message.
    pub tag: u64,
    /// The bits of `tag` that count.
    pub mask: u64,
    /// The whole message's length. For a receive that is not `matched`, the room in its buffer.
    pub bytes: u64,
    pub matched: bool,
    /// Its send cannot complete before it is received.
    pub holds_sender: bool,
    /// What the MPI library has attached to a receive.
    pub user_data: Option<u64>,
}

impl WorkerLayout {
    /// The receives in the order of posting, and then the unexpected messages in that of arrival.
    pub fn read(&self, memory: &impl Memory, worker: u64) -> Result<Vec<TaggedEntry>, WorkerError> {
        let matching = worker.wrapping_add(self.tag_match);
        if word(memory, matching, tag_match::OFFLOAD_THRESHOLD)? != u64::MAX {
            return Err(WorkerError::Offloaded);
        }
        let mut entries = expected::receives(memory, self, worker)?;
        entries.append(&mut unexpected::messages(memory, self, worker)?);
        Ok(entries)
    }

    /// Of those in the pool, for a library that makes no other requests than sends and receives.
    pub fn pending_sends(&self, memory: &impl Memory, worker: u64) -> Result<u32, WorkerError> {
        Ok(pool::requests(memory, self, worker, request::is_pending_send)?.len() as u32)
    }

    /// A number that changes in a rank that goes on receiving. A receive either waits for its
    /// message, and is counted, or takes an unexpected one, which is mostly the oldest.
    pub fn traffic(&self, memory: &impl Memory, worker: u64) -> Option<u64> {
        let matching = worker.wrapping_add(self.tag_match);
        let oldest = word(memory, matching, tag_match::UNEXPECTED_LIST).ok()?;
        Some(oldest.wrapping_add(word(memory, matching, tag_match::SEQUENCE).ok()?))
    }
}
