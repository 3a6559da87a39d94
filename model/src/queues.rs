//! Communicators, and the messages that are pending on them.

use serde::{Deserialize, Serialize};

use crate::{Peer, RankSet};

/// Equal on all members. It digests the context id and the members, since the parts of a split
/// share their context id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommunicatorId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Communicator {
    /// Empty if it has none.
    pub name: String,
    /// With the members that are not in `group` because they are of another job, or unknown.
    pub size: u32,
    pub group: RankSet,
    /// The other side of an intercommunicator.
    pub remote_group: Option<RankSet>,
}

impl Communicator {
    pub const WORLD: &str = "MPI_COMM_WORLD";

    pub fn members(&self) -> RankSet {
        RankSet::union_of([&self.group].into_iter().chain(&self.remote_group))
    }

    /// Members may name it differently, or not at all.
    pub(crate) fn merge(&mut self, other: Self) {
        self.name = other.name.max(std::mem::take(&mut self.name));
        self.size = self.size.max(other.size);
        self.group |= &other.group;
        if let Some(remote) = other.remote_group {
            *self.remote_group.get_or_insert_default() |= &remote;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Message<P = Peer> {
    pub queue: Queue,
    pub purpose: Purpose,
    pub communicator: CommunicatorId,
    pub peer: P,
    pub tag: Tag,
    /// For a receive, the room in its buffer.
    pub bytes: Option<u64>,
    /// MPI has found its counterpart, and the data is on its way.
    pub matched: bool,
    /// An unexpected message is known to be a rendezvous or a synchronous one, so that its send is
    /// still pending.
    #[serde(default)]
    pub holds_sender: bool,
}

/// A rank's queues lack its sends, since its library keeps no list of them that names a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnlistedSends {
    /// How many are incomplete, with those of collective calls, if the library counts them.
    pub pending: Option<u32>,
}

impl Message {
    pub(crate) fn with_peer<P>(self, peer: P) -> Message<P> {
        Message {
            queue: self.queue,
            purpose: self.purpose,
            communicator: self.communicator,
            peer,
            tag: self.tag,
            bytes: self.bytes,
            matched: self.matched,
            holds_sender: self.holds_sender,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Queue {
    Send,
    Receive,
    /// It arrived, and no receive has asked for it.
    Unexpected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Purpose {
    PointToPoint,
    /// Waits for a message, and does not take it.
    Probe,
    /// The library's own, as part of a collective call. Its tag is the library's too.
    Collective,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Tag {
    Value(i32),
    Any,
}
