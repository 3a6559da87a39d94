//! Why PyTorch's flight recorder was not read.

use serde::{Deserialize, Serialize};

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
