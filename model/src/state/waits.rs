//! What one thread waits for.

use serde::{Deserialize, Serialize};

use crate::{MpiCall, Pid};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ThreadWait {
    /// The real one only in a rank that has a [`Wait::Mutex`].
    pub tid: Pid,
    pub is_main: bool,
    pub wait: Wait,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Wait {
    /// For all we know, it goes on.
    Nothing,
    Mutex {
        address: u64,
        owner: Pid,
    },
    Join(Pid),
    /// For Python's global lock, which this other thread holds.
    Gil(Pid),
    Mpi(ActiveCall),
    /// For some other thread of the rank, as at an OpenMP barrier.
    Team,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ActiveCall {
    pub call: MpiCall,
    /// One of its operations is enough, as for `MPI_Waitany`.
    pub any: bool,
    pub polls: bool,
    /// Indexes into the record's operations.
    pub operations: Vec<u32>,
    /// It also waits for something that is complete, or needs no other rank.
    pub has_ready: bool,
    /// It also waits for something that the recorder does not understand.
    pub has_unknown: bool,
}
