//! Why some of a rank's calls were not checked.

use serde::{Deserialize, Serialize};

use super::{Gap, GapKind};
use crate::MpiCall;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CheckReason {
    NoTrace,
    /// It cannot be decoded from some point on.
    DamagedTrace,
    /// It ends before `MPI_Finalize`, and does not say why.
    UnfinishedTrace,
    /// The recorder could not write on, as on a full disk.
    WriteFailed,
    /// The recorder has reached one of its limits.
    RecorderLimit,
    /// The job has more calls than the checker holds.
    TooManyCalls {
        max_calls: u64,
    },
    /// The recorder does not follow what this call does, or the call has failed.
    UnknownCall(MpiCall),
    /// The type signature of some message is not known.
    UnknownDatatype,
    /// A communicator has members of another job, or its members cannot tell that it is the same.
    UnknownCommunicator,
    /// Several threads have communicated, in an order that another run need not have.
    Threads,
    /// The search for races or for reliance on buffering has reached its limit.
    SearchLimit,
}

impl CheckReason {
    pub fn gap(self) -> Gap {
        Gap::new(GapKind::Check, self)
    }
}
