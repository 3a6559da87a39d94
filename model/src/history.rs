//! The collective calls that a rank has made on one communicator, window or file.

use serde::{Deserialize, Serialize};

use crate::{CodeAddress, CommunicatorId, MAX_RANKS, MpiCall, Rank};

/// The calls that led to an MPI call, outermost first, as the frames of a [`Thread`](crate::Thread)
/// have them. Python's frames stand in place of the interpreter's. A deep path lacks its outer end.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallPath(pub Vec<CodeAddress>);

/// Ranks that have made the same calls from the same places have equal histories.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct History {
    pub object: CommunicatorId,
    /// How many calls the rank has begun. They are numbered from 1.
    pub length: u64,
    /// The distinct calls.
    pub calls: Vec<HistoryCall>,
    /// In order. The calls that none of them covers are forgotten.
    pub segments: Vec<Segment>,
    /// In order. They bracket a difference among forgotten calls.
    pub checkpoints: Vec<Checkpoint>,
    /// A second history of the object, from its first pickling reduction on. It has those among the
    /// other collectives, so its numbers are not MPI's.
    pub is_pickling: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HistoryCall {
    pub call: MpiCall,
    pub root: Option<Rank>,
    /// The name of a predefined reduction, such as `MPI_SUM`.
    pub operation: Option<String>,
    pub path: CallPath,
    /// mpi4py's reduction of Python objects, which it makes of sends and receives. Its root and its
    /// operation are not known.
    #[serde(default)]
    pub is_pickling: bool,
}

/// Calls that go round one cycle. Without a repetition, the cycle is as long as the segment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Segment {
    /// The number of its first call.
    pub first: u64,
    pub length: u64,
    /// Indexes into the history's calls.
    pub cycle: Vec<u32>,
}

/// Digests of all calls up to one. Histories have them at the same numbers, as far as they reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    pub number: u64,
    /// Of their kinds, roots and operations, in which all members must agree.
    pub signatures: u64,
    /// Of their paths, in which members may differ.
    pub paths: u64,
}

impl History {
    /// None if the call with this number is forgotten, or has not been made.
    pub fn call(&self, number: u64) -> Option<&HistoryCall> {
        let after = self.segments.partition_point(|it| it.first <= number);
        let segment = self.segments.get(after.checked_sub(1)?)?;
        let offset = number.checked_sub(segment.first)?;
        let offset = Some(offset).filter(|&offset| offset < segment.length)?;
        let at = offset.checked_rem(segment.cycle.len() as u64)?;
        self.calls.get(segment.cycle[at as usize] as usize)
    }

    /// Whether its segments and checkpoints are in order and within it, and its cycles have calls.
    pub fn is_consistent(&self) -> bool {
        let is_call = |&index: &u32| (index as usize) < self.calls.len();
        let last = self.segments.iter().try_fold(0, |before, segment| {
            let is_sound = segment.first > before
                && (1..=segment.length).contains(&(segment.cycle.len() as u64))
                && segment.cycle.iter().all(is_call);
            (segment.first.checked_add(segment.length))
                .filter(|_| is_sound)
                .map(|end| end - 1)
        });
        let mut roots = self.calls.iter().filter_map(|call| call.root);
        last.is_some_and(|last| last <= self.length)
            && roots.all(|root| root.0 < MAX_RANKS)
            && self
                .checkpoints
                .is_sorted_by(|one, next| one.number < next.number)
            && self
                .checkpoints
                .iter()
                .all(|it| (1..=self.length).contains(&it.number))
    }

    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.calls.iter().flat_map(|call| &call.path.0).copied()
    }
}
