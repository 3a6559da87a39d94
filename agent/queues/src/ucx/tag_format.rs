//! How an MPI library packs a message's envelope into UCX's tag of 64 bits.

use serde::{Deserialize, Serialize};

use super::TaggedEntry;
use super::fields::{WorkerError, require};

/// The bits of each part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TagFormat {
    pub context: u64,
    pub source: u64,
    pub tag: u64,
}

/// None is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub context: u32,
    /// A rank of the communicator.
    pub source: Option<u32>,
    pub tag: Option<u32>,
}

impl TagFormat {
    pub fn unpack(&self, entry: &TaggedEntry) -> Result<Envelope, WorkerError> {
        let part = |bits: u64| (entry.tag & bits).unbounded_shr(bits.trailing_zeros()) as u32;
        let has_source = entry.mask & self.source == self.source;
        require(entry.mask & self.context == self.context)?;
        require(has_source || entry.mask & self.source == 0)?;
        // A wildcard still asks for a tag's top bits, so that it takes no message of a collective.
        let has_tag = entry.mask & self.tag & self.tag.wrapping_neg() != 0;
        Ok(Envelope {
            context: part(self.context),
            source: has_source.then(|| part(self.source)),
            tag: has_tag.then(|| part(self.tag)),
        })
    }
}
