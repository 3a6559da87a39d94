//! What could not be read.

mod binary;
mod check;
mod gpu;
mod host;
mod postmortem;
mod process;
mod queues;
mod sampling;
mod training;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::binary::*;
pub use self::check::*;
pub use self::gpu::*;
pub use self::host::*;
pub use self::postmortem::*;
pub use self::process::*;
pub use self::queues::*;
pub use self::sampling::*;
pub use self::training::*;
use crate::RankSet;

/// It names no rank or pid, so that equal gaps of many ranks fold into one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    pub kind: GapKind,
    pub reason: Reason,
}

/// The aggregator puts each into words.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    /// As a snapshot of format 1 has it.
    Worded {
        why: String,
        remedy: String,
    },
    /// A later whyhang has saved a reason that this one does not know.
    Unknown,
    OwnFault(OwnFault),
    Binary(BinaryReason),
    Gpu(GpuReason),
    Host(HostReason),
    Postmortem(PostmortemReason),
    Process(ProcessReason),
    Queues(QueueReason),
    Sampling(SamplingReason),
    FlightRecorder(FlightRecorderReason),
    Nccl(NcclError),
    Check(CheckReason),
}

/// A failure of whyhang itself. It says nothing about the job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OwnFault {
    /// With its message.
    Panic(String),
    NoThread,
}

/// Reports list gaps in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GapKind {
    /// The rank was not read, and a host that may have it did not answer.
    Silent,
    /// The rank's GPUs, or some of their waves, are unknown.
    Waves,
    /// The rank's process is gone.
    Exited,
    /// The rank does not run: a debugger holds it, or the kernel does not let it go.
    Held,
    /// The rank was not read, for a reason that says nothing about the rank.
    Unobserved,
    /// A stack is there, but not all of it is certain.
    PartialStack,
    /// Frames lack names or lines.
    Symbols,
    /// Message queues, or some kind of message in them, are unknown.
    Queues,
    /// The job may have more ranks than these.
    Size,
    /// whyhang itself failed at reading the rank, so its stacks are missing or may mislead.
    OwnFault,
    /// The collective calls that the rank has made through PyTorch or NCCL are unknown.
    Collectives,
    /// `whyhang check` has not checked all of the rank's calls.
    Check,
}

impl Gap {
    /// The ranks whose cores were only given their numbers.
    pub fn guessed_ranks(gaps: &BTreeMap<Self, RankSet>) -> RankSet {
        let is_guess = |gap: &Self| {
            matches!(
                gap.reason,
                Reason::Postmortem(PostmortemReason::GuessedRank { .. })
            )
        };
        let guesses = gaps.iter().filter(|(gap, _)| is_guess(gap));
        RankSet::union_of(guesses.map(|(_, ranks)| ranks))
    }

    pub fn new(kind: GapKind, reason: impl Into<Reason>) -> Self {
        let reason = reason.into();
        Self { kind, reason }
    }
}

impl OwnFault {
    /// `kind` is what is unknown because of it.
    pub fn gap(&self, kind: GapKind) -> Gap {
        Gap::new(kind, self.clone())
    }
}

macro_rules! reason_from {
    ($($variant:ident($source:ty)),*) => {
        $(impl From<$source> for Reason {
            fn from(reason: $source) -> Self {
                Self::$variant(reason)
            }
        })*
    };
}

reason_from!(
    OwnFault(OwnFault),
    Binary(BinaryReason),
    Gpu(GpuReason),
    Host(HostReason),
    Postmortem(PostmortemReason),
    Process(ProcessReason),
    Queues(QueueReason),
    Sampling(SamplingReason),
    FlightRecorder(FlightRecorderReason),
    Nccl(NcclError),
    Check(CheckReason)
);
