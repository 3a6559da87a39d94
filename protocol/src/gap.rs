//! What could not be read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::RankSet;

/// The texts name no rank or pid, so that equal gaps of many ranks fold into one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    pub kind: GapKind,
    pub why: String,
    pub remedy: String,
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
}

impl Gap {
    /// In the `why` of a core that was only given its rank number.
    pub const GUESSED_NUMBER: &str = "this number is a guess";

    pub fn guessed_ranks(gaps: &BTreeMap<Self, RankSet>) -> RankSet {
        let guesses = gaps
            .iter()
            .filter(|(gap, _)| gap.why.contains(Self::GUESSED_NUMBER));
        RankSet::union_of(guesses.map(|(_, ranks)| ranks))
    }

    pub fn new(kind: GapKind, why: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            kind,
            why: why.into(),
            remedy: remedy.into(),
        }
    }
}
