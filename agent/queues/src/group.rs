//! The groups of communicators.

use serde::{Deserialize, Serialize};
use whyhang_model::{Communicator, Peer, Rank, RankSet};

/// World ranks in the order of a communicator's own ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RankGroup {
    World(u32),
    Listed(Vec<Option<Rank>>),
}

impl RankGroup {
    #[expect(clippy::len_without_is_empty, reason = "nobody asks")]
    pub fn len(&self) -> u32 {
        match self {
            Self::World(size) => *size,
            Self::Listed(ranks) => ranks.len() as u32,
        }
    }

    /// Every MPI has a negative number for any source.
    pub fn peer(&self, index: i32) -> Peer {
        let Ok(index) = u32::try_from(index) else {
            return Peer::Any;
        };
        let rank = match self {
            Self::World(size) => (index < *size).then_some(Rank(index)),
            Self::Listed(ranks) => ranks.get(index as usize).copied().flatten(),
        };
        rank.map_or(Peer::Unknown, Peer::Rank)
    }

    /// Both sides of an intercommunicator come to the same result.
    pub fn describe(&self, remote: Option<&Self>, name: String) -> Communicator {
        let mut sides: Vec<_> = [self]
            .into_iter()
            .chain(remote)
            .map(|side| (side.members(), side.len()))
            .collect();
        sides.sort_by_key(|(members, _)| (members.is_empty(), members.first()));
        let remote_group = (sides.len() > 1).then(|| sides.remove(1).0);
        let (group, size) = sides.remove(0);
        Communicator {
            name,
            size,
            group,
            remote_group,
        }
    }

    fn members(&self) -> RankSet {
        match self {
            Self::World(size) => RankSet::from(0..*size),
            Self::Listed(ranks) => ranks.iter().flatten().copied().collect(),
        }
    }
}
