//! The other end of a message, and the form in which alike ranks share it.

use serde::{Deserialize, Serialize};

use crate::{MAX_RANKS, Rank};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Peer {
    Rank(Rank),
    Any,
    /// A process of another job, or one whose world rank could not be found.
    #[default]
    Unknown,
}

/// A peer as a snapshot stores it, for a whole set of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FoldedPeer {
    /// From each rank's own number, as in a ring or a halo.
    Offset(i32),
    /// The same for all, as a master is for its workers.
    Fixed(Peer),
}

impl FoldedPeer {
    #[inline]
    pub fn of(self, own: Rank) -> Peer {
        let rank = match self {
            Self::Offset(offset) => own.0.checked_add_signed(offset),
            Self::Fixed(Peer::Rank(rank)) => Some(rank.0),
            Self::Fixed(other) => return other,
        };
        let rank = rank.filter(|&rank| rank < MAX_RANKS);
        rank.map_or(Peer::Unknown, |rank| Peer::Rank(Rank(rank)))
    }

    /// The two forms in which `own` may have stored `peer`, the offset first.
    #[inline]
    pub fn forms(own: Rank, peer: Rank) -> [Self; 2] {
        let offset = peer.0.wrapping_sub(own.0).cast_signed();
        [Self::Offset(offset), Self::Fixed(Peer::Rank(peer))]
    }
}
