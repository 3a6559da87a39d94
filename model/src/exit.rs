//! How a job that `whyhang run` started has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::join::{join, keep_greatest};
use crate::{CodeAddress, MpiCall, Rank, RankSet, Symbols};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobExit {
    pub status: ExitStatus,
    /// A rank that was not watched is in no set.
    #[serde(deserialize_with = "crate::rank_table::deserialize_united")]
    pub ranks: BTreeMap<LastState, RankSet>,
    /// The ranks that went first, or of which one did.
    pub first: RankSet,
    /// The others died alike just after `first`, as they also would if all were killed at once.
    #[serde(default)]
    pub is_narrow_lead: bool,
    /// Of the ranks' own processes, where the kernel has told.
    #[serde(default)]
    pub statuses: BTreeMap<ExitStatus, RankSet>,
    /// For the few largest of `first`.
    #[serde(default)]
    pub readings: BTreeMap<Rank, LastReading>,
    /// The most memory that any other rank had at its last reading, in bytes.
    #[serde(default)]
    pub others_resident: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LastReading {
    pub call: Option<LastCall>,
    pub memory: Option<MemoryGrowth>,
    pub cgroup: Option<CgroupMemory>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LastCall {
    pub call: MpiCall,
    /// It had not returned.
    pub is_inside: bool,
    pub site: Option<CodeAddress>,
}

/// Resident bytes at the first reading and at the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemoryGrowth {
    pub first: u64,
    pub last: u64,
    pub span: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CgroupMemory {
    /// The processes that the kernel killed in it for want of memory, while the rank ran.
    pub oom_kills: u64,
    /// In bytes.
    pub limit: Option<u64>,
}

/// Of the command that started the job, or of a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

/// The last that a rank's watcher knows of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LastState {
    Alive,
    /// It has called `MPI_Finalize`.
    Finalized,
    /// It has called `exit` with this status, and not `MPI_Finalize`.
    Exited(i32),
    Vanished(LastSeen),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LastSeen {
    /// It was gone before it could be read.
    Never,
    In(MpiCall),
    OutsideMpi,
}

/// One rank, as its host's watcher tells of it. Times count back from then, since the clocks of
/// hosts differ.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankEnd {
    pub rank: Rank,
    /// Of its world.
    pub size: u32,
    pub state: LastState,
    /// None if it was never read.
    pub seen_ago: Option<Duration>,
    /// Zero if it is still there.
    pub missed_ago: Duration,
    pub status: Option<ExitStatus>,
    /// Whether it went before all others of its host that did not end well, if that is known.
    pub is_first_on_host: Option<bool>,
    /// It has finalized, and no other status than 0 is known.
    pub has_ended_well: bool,
    pub reading: LastReading,
    /// One rank of each host carries those for all of its readings.
    pub symbols: Symbols,
}

impl JobExit {
    /// With nothing known of the ranks.
    pub fn new(status: ExitStatus) -> Self {
        Self {
            status,
            ranks: BTreeMap::new(),
            first: RankSet::default(),
            is_narrow_lead: false,
            statuses: BTreeMap::new(),
            readings: BTreeMap::new(),
            others_resident: None,
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.status = self.status.max(other.status);
        join(&mut self.ranks, other.ranks, |known, ranks| {
            *known |= &ranks
        });
        self.first |= &other.first;
        self.is_narrow_lead |= other.is_narrow_lead;
        join(&mut self.statuses, other.statuses, |known, ranks| {
            *known |= &ranks
        });
        keep_greatest(&mut self.readings, other.readings);
        self.others_resident = self.others_resident.max(other.others_resident);
    }

    pub fn vanished(&self) -> RankSet {
        self.ranks_where(|state| matches!(state, LastState::Vanished(_)))
    }

    pub fn ranks_where(&self, wanted: impl Fn(&LastState) -> bool) -> RankSet {
        let groups = self.ranks.iter().filter(|(state, _)| wanted(state));
        RankSet::union_of(groups.map(|(_, ranks)| ranks))
    }
}

impl ExitStatus {
    /// As a shell shows it.
    pub fn number(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}
