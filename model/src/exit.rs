//! How a job that `whyhang run` started has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::join::join;
use crate::{MpiCall, Rank, RankSet};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobExit {
    pub status: ExitStatus,
    /// A rank that was not watched is in no set.
    #[serde(deserialize_with = "crate::rank_table::deserialize_united")]
    pub ranks: BTreeMap<LastState, RankSet>,
    /// The ranks that were not seen well after the first one had gone.
    pub first: RankSet,
}

/// Of the command that started the job.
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
}

impl JobExit {
    pub fn merge(&mut self, other: Self) {
        self.status = self.status.max(other.status);
        join(&mut self.ranks, other.ranks, |known, ranks| {
            *known |= &ranks
        });
        self.first |= &other.first;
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
