//! The collective calls that a job makes without MPI, through PyTorch or NCCL.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::join::{join, unite};
use crate::{CallPath, CodeAddress, Communicator, CommunicatorId, Rank, RankSet, rank_table};

/// A member of a group that is in none of the tables was not read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collectives {
    /// PyTorch's process groups and NCCL's communicators. Their members are the job's ranks.
    pub groups: BTreeMap<CommunicatorId, Communicator>,
    /// From PyTorch's flight recorder. A rank has one for each group that it has used.
    #[serde(deserialize_with = "rank_table::deserialize_united")]
    pub logs: BTreeMap<CallLog, RankSet>,
    /// The ranks whose flight recorder is on, and was read.
    pub logged: RankSet,
    /// From NCCL's RAS service. A rank has one for each communicator.
    #[serde(deserialize_with = "rank_table::deserialize_united")]
    pub counts: BTreeMap<OperationCounts, RankSet>,
    /// From NCCL's RAS service.
    #[serde(deserialize_with = "rank_table::deserialize_united")]
    pub faults: BTreeMap<MemberFault, RankSet>,
}

/// A rank's latest calls on one group. Ranks that have made the same calls have equal logs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallLog {
    pub group: CommunicatorId,
    /// The distinct calls.
    pub calls: Vec<LoggedCall>,
    /// The collectives that are remembered, by rising number.
    pub entries: Vec<LogEntry>,
    /// The sends and receives that have not finished.
    pub transfers: Vec<PendingTransfer>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LoggedCall {
    /// Without its backend, such as `all_reduce`.
    pub operation: String,
    pub inputs: Vec<TensorType>,
    /// Python's frames. It is empty for a call from a thread that runs no Python.
    pub path: CallPath,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TensorType {
    /// As PyTorch's C++ names it, such as `Float`.
    pub element: String,
    pub shape: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEntry {
    /// Its place among the rank's collectives on the group, from 1.
    pub number: u64,
    /// An index into the log's calls.
    pub call: u32,
    pub is_finished: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PendingTransfer {
    pub is_send: bool,
    /// None if it is any member, or is not known.
    pub peer: Option<Rank>,
    pub path: CallPath,
}

/// How many collectives a rank has launched on one communicator, in an order that is not known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OperationCounts {
    pub group: CommunicatorId,
    /// By the library's name for the operation, such as `AllReduce`. One that is not listed has 0.
    pub launched: BTreeMap<String, u64>,
    /// Two readings differed, so the members' counts are of different moments.
    pub is_changing: bool,
}

/// What the library says is wrong with a member of a communicator.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberFault {
    pub group: CommunicatorId,
    pub kind: MemberFaultKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MemberFaultKind {
    /// Its process answers, and does not have the communicator.
    Missing,
    /// Its process did not answer in time.
    Unresponsive,
    /// The others have given its process up.
    Dead,
    /// It has yet to finish creating the communicator.
    Initializing,
    /// It has begun to finalize, destroy or abort the communicator.
    Leaving,
    /// With the library's name for the error.
    Error(String),
}

impl Collectives {
    pub fn merge(&mut self, other: Self) {
        join(&mut self.groups, other.groups, Communicator::merge);
        unite(&mut self.logs, other.logs);
        self.logged |= &other.logged;
        unite(&mut self.counts, other.counts);
        unite(&mut self.faults, other.faults);
    }

    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        let paths = self.logs.keys().flat_map(|log| {
            let transfers = log.transfers.iter().map(|transfer| &transfer.path);
            log.calls.iter().map(|call| &call.path).chain(transfers)
        });
        paths.flat_map(|path| &path.0).copied()
    }

    pub(crate) fn rank_sets(&self) -> impl Iterator<Item = &RankSet> {
        (self.logs.values().chain(self.counts.values()))
            .chain(self.faults.values())
            .chain(Some(&self.logged).filter(|ranks| !ranks.is_empty()))
    }
}

impl CallLog {
    /// None if the call with this number is forgotten, or has not been made.
    pub fn call(&self, number: u64) -> Option<&LoggedCall> {
        let at = self.entries.binary_search_by_key(&number, |it| it.number);
        self.calls.get(self.entries[at.ok()?].call as usize)
    }

    /// How many collectives the rank has begun on the group.
    pub fn length(&self) -> u64 {
        self.entries.last().map_or(0, |entry| entry.number)
    }

    pub(crate) fn is_consistent(&self) -> bool {
        (self.entries).is_sorted_by(|one, next| one.number < next.number)
            && (self.entries.iter()).all(|entry| (entry.call as usize) < self.calls.len())
    }
}
