//! Why PyTorch's flight recorder or NCCL's counts were not read.

use serde::{Deserialize, Serialize};

use super::{Gap, GapKind};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FlightRecorderReason {
    Off,
    /// This release of PyTorch keeps it in a form that is not known.
    UnknownLayout,
    /// No dump file is this rank's.
    NoDump,
    DamagedDump {
        path: String,
    },
    DumpTooLarge {
        path: String,
        max_bytes: u64,
    },
    /// Dumps do not say how many ranks the job has.
    SizeFromFileNames,
}

/// Why NCCL's RAS service has given no counts of a rank.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NcclError {
    NotListening,
    /// The rank has a network namespace of its own.
    OtherNetwork,
    /// With the system's error.
    ConnectionFailed(String),
    TimedOut,
    NotUnderstood,
    NoJson,
    TooLarge {
        max_bytes: u64,
    },
    /// The answer names none of this host's ranks.
    OtherJob,
    /// The answer does not name this rank.
    NotListed,
    /// The job is so large that one host has asked for all, and could not tell the others' ranks.
    NotPlaced {
        max_ranks: u32,
    },
}

impl NcclError {
    pub fn gap(self) -> Gap {
        Gap::new(GapKind::Collectives, self)
    }
}
