//! How many bytes a rank's collective calls send to each peer, and expect from each.

use serde::{Deserialize, Serialize};

use crate::{CodeAddress, CommunicatorId, FoldedPeer, MpiCall, Peer, Rank};

/// Consecutive collective calls on one communicator that had the same counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallCounts {
    pub object: CommunicatorId,
    /// The numbers of the first and the last of them.
    pub first: u64,
    pub last: u64,
    pub call: MpiCall,
    /// None on an intercommunicator, too.
    pub root: Option<Rank>,
    pub site: Option<CodeAddress>,
    pub amounts: Amounts,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Amounts {
    /// The bytes of a broadcast or a reduction, which are the same for all members.
    Common(u64),
    /// In the order of world ranks. A member that is in no run has no bytes.
    Members {
        sent: Vec<CountRun>,
        expected: Vec<CountRun>,
    },
    /// A peer and its bytes for each edge of the topology.
    Neighbours {
        sent: Vec<(FoldedPeer, u64)>,
        expected: Vec<(FoldedPeer, u64)>,
    },
}

/// The bytes for each of the peers whose world ranks lie in a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CountRun {
    pub first: FoldedPeer,
    pub last: FoldedPeer,
    pub bytes: u64,
}

impl CountRun {
    /// Its first and last rank, for a rank that has it.
    pub fn ends(&self, own: Rank) -> Option<(Rank, Rank)> {
        match (self.first.of(own), self.last.of(own)) {
            (Peer::Rank(first), Peer::Rank(last)) if first <= last => Some((first, last)),
            _ => None,
        }
    }
}

impl CallCounts {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.site.into_iter()
    }

    /// Its size, in runs or edges.
    pub fn entries(&self) -> u64 {
        1 + match &self.amounts {
            Amounts::Common(_) => 0,
            Amounts::Members { sent, expected } => sent.len() + expected.len(),
            Amounts::Neighbours { sent, expected } => sent.len() + expected.len(),
        } as u64
    }
}
