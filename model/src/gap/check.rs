//! Why some of a rank's calls were not checked.

use serde::{Deserialize, Serialize};

use super::{Gap, GapKind};
use crate::MpiCall;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CheckReason {
    NoTrace,
    /// The command has run several jobs at once, whose traces cannot be told apart.
    MixedJobs,
    /// It cannot be decoded from some point on.
    DamagedTrace,
    /// It ends before `MPI_Finalize`, and does not say why.
    UnfinishedTrace,
    /// The recorder could not write on, as on a full disk.
    WriteFailed,
    /// The trace has its share of the stated limit, or is as large as a file may be.
    SizeLimit,
    /// The recorder's tables are full.
    RecorderLimit,
    /// The program has left an MPI call by a jump, or made one from a signal handler.
    InterruptedCall,
    /// The job has more calls than the checker holds.
    TooManyCalls {
        max_calls: u64,
    },
    /// The recorder does not follow what this call does, or the call has failed.
    UnknownCall(MpiCall),
    /// The same, and later calls cannot be told apart from those that it may have made.
    LastCheckedCall(MpiCall),
    /// The type signature of some message is not known.
    UnknownDatatype,
    /// A communicator has members of another job, or its members cannot tell that it is the same.
    UnknownCommunicator,
    /// Several threads have communicated, in an order that another run need not have.
    Threads,
    /// The search for reliance on buffering, or a comparison of collectives, has reached its limit.
    SearchLimit,
    /// Some races may be missing from the unconfirmed ones.
    RaceLimit,
    /// Faults of one kind are at more places than are listed.
    TooManyFaults {
        max_faults: u32,
    },
    /// A buffer is not in the host's memory, or has too many pieces.
    UnknownBuffer,
    /// The recorded matches fit no order of the calls.
    NotReplayed,
}

impl CheckReason {
    /// Whether the checking ended early. The other reasons name something that is never checked.
    pub fn cuts_short(&self) -> bool {
        !matches!(
            self,
            Self::UnknownCall(_)
                | Self::UnknownDatatype
                | Self::UnknownCommunicator
                | Self::UnknownBuffer
                | Self::Threads
                | Self::RaceLimit
                | Self::NotReplayed
        )
    }

    pub fn gap(self) -> Gap {
        Gap::new(GapKind::Check, self)
    }
}
