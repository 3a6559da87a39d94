//! Partitioned requests and persistent collectives. MPI matches them when they are made, and each
//! start then meets the same start of their counterparts.

use serde::{Deserialize, Serialize};

use crate::{CodeAddress, MpiCall};

/// Which of a communicator's requests it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RequestKey {
    /// With the number of the collective call that made it.
    Collective(u64),
    Partitioned {
        sends: bool,
        /// From the rank's own world rank to its peer's.
        offset: i32,
        tag: i32,
        /// Counts the requests that agree in the other fields.
        number: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PersistentRequest {
    /// The call that made it, and where.
    pub call: MpiCall,
    pub site: Option<CodeAddress>,
    pub starts: u64,
    /// Of a partitioned request, in all.
    pub bytes: u64,
    pub partitions: u32,
    /// Of a send: how many have not been marked ready since its latest start.
    pub unready: u32,
    /// None also if the recorder does not list that many partitions.
    pub first_unready: Option<u32>,
}

impl RequestKey {
    /// The key under which another rank has the matching request.
    pub fn counterpart(mut self) -> Self {
        if let Self::Partitioned { sends, offset, .. } = &mut self {
            (*sends, *offset) = (!*sends, offset.wrapping_neg());
        }
        self
    }
}
