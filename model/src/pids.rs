//! The process of each rank.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Rank;

/// The id of a process or a thread, on the host where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub i32);

impl std::fmt::Display for Pid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// Each host's list stays as it came, since a report looks up only a few of a million.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pids(BTreeSet<HostPids>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct HostPids(#[serde(with = "crate::packed")] Vec<(Rank, Pid)>);

impl Pids {
    pub(crate) fn of_hosts(lists: Vec<Vec<(Rank, Pid)>>) -> Self {
        Self(lists.into_iter().map(HostPids).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, Pid)> {
        self.0.iter().flat_map(|host| &host.0).copied()
    }

    /// It searches all of them.
    pub fn find(&self, rank: Rank) -> Option<Pid> {
        (self.iter()).find_map(|(other, pid)| (other == rank).then_some(pid))
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl FromIterator<(Rank, Pid)> for Pids {
    fn from_iter<I: IntoIterator<Item = (Rank, Pid)>>(pids: I) -> Self {
        Self([HostPids(Vec::from_iter(pids))].into())
    }
}
