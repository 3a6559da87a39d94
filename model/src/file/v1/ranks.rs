//! Format 1's ranks, peers and processes.

use serde::Deserialize;

use super::frozen::{Migrate, frozen_enums, frozen_wrappers};

frozen_wrappers! {
    Rank(u32) => crate::Rank = crate::Rank;
    Pid(i32) => crate::Pid = crate::Pid;
    Pids(Vec<Vec<(Rank, Pid)>>) => crate::Pids = crate::Pids::of_hosts;
}

frozen_enums! {
    Peer => crate::Peer { Rank(rank: Rank), Any, Unknown }
    FoldedPeer => crate::FoldedPeer { Offset(offset: i32), Fixed(peer: Peer) }
}

/// For each run of ranks, its distance from the last rank of the one before, and its length less 1.
#[derive(Deserialize)]
#[serde(try_from = "Vec<(u32, u32)>")]
pub struct RankSet(crate::RankSet);

impl TryFrom<Vec<(u32, u32)>> for RankSet {
    type Error = &'static str;

    fn try_from(pairs: Vec<(u32, u32)>) -> Result<Self, Self::Error> {
        let mut last = 0u32;
        let runs = pairs.into_iter().map(|(distance, extra)| {
            let first = last.checked_add(distance)?;
            last = first.checked_add(extra)?;
            (last < crate::MAX_RANKS).then(|| first..last + 1)
        });
        let runs = runs.collect::<Option<_>>().ok_or("rank out of range")?;
        Ok(Self(crate::RankSet::of_runs(runs)))
    }
}

impl Migrate for RankSet {
    type Live = crate::RankSet;

    fn migrate(self) -> crate::RankSet {
        self.0
    }
}
