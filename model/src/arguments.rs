//! The arguments of the MPI calls in which a rank's threads stand. A value is right or unknown.

use serde::{Deserialize, Serialize};

use crate::{CommunicatorId, MpiCall, Peer, Tag};

/// Of one thread's call, at the last sample.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arguments<P = Peer> {
    /// Whether the main thread has made it.
    pub is_main: bool,
    pub call: MpiCall,
    pub communicator: CommunicatorArgument,
    /// Present if the call sends to one rank, even if nothing is known of that.
    pub send: Option<Transfer<P>>,
    /// Present if the call receives from one rank, or probes.
    pub receive: Option<Transfer<P>>,
    /// Present if the call has a root. `MPI_ROOT` is given as the caller's own world rank.
    pub root: Option<RankArgument>,
    /// The count of a collective call that has just one, or else its send count.
    pub count: Option<u64>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum CommunicatorArgument {
    #[default]
    Unknown,
    /// As the rank's queues have it, and so one of the snapshot's `communicators`.
    Id(CommunicatorId),
    /// `MPI_COMM_WORLD`, where the rank's queues give no id.
    World,
    /// `MPI_COMM_SELF`, where the rank's queues give no id.
    Own,
    /// Certainly neither of these two, and otherwise unknown.
    Other,
}

/// One direction of a point-to-point call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Transfer<P = Peer> {
    pub peer: RankArgument<P>,
    pub tag: Option<Tag>,
    /// In elements of its datatype.
    pub count: Option<u64>,
    /// For a receive, the room in its buffer.
    pub bytes: Option<u64>,
}

/// A source, a destination or a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RankArgument<P = Peer> {
    /// A world rank, any source, or unknown.
    World(P),
    /// Its number in the communicator, where its world rank is unknown.
    Local(u32),
    /// `MPI_PROC_NULL`.
    Null,
}

impl RankArgument {
    pub const UNKNOWN: Self = Self::World(Peer::Unknown);
}

impl<P> RankArgument<P> {
    pub fn map<Q>(self, convert: impl FnOnce(P) -> Q) -> RankArgument<Q> {
        match self {
            Self::World(peer) => RankArgument::World(convert(peer)),
            Self::Local(rank) => RankArgument::Local(rank),
            Self::Null => RankArgument::Null,
        }
    }
}

impl Transfer {
    pub const UNKNOWN: Self = Self {
        peer: RankArgument::UNKNOWN,
        tag: None,
        count: None,
        bytes: None,
    };
}

impl<P> Transfer<P> {
    pub fn map_peer<Q>(self, convert: impl FnOnce(P) -> Q) -> Transfer<Q> {
        Transfer {
            peer: self.peer.map(convert),
            tag: self.tag,
            count: self.count,
            bytes: self.bytes,
        }
    }
}

impl Arguments {
    /// With nothing known but the call.
    pub fn new(call: MpiCall, is_main: bool) -> Self {
        Self {
            is_main,
            call,
            communicator: CommunicatorArgument::Unknown,
            send: None,
            receive: None,
            root: None,
            count: None,
        }
    }
}

impl<P: Copy> Arguments<P> {
    pub fn map_peers<Q>(&self, convert: impl Fn(P) -> Q) -> Arguments<Q> {
        Arguments {
            is_main: self.is_main,
            call: self.call.clone(),
            communicator: self.communicator,
            send: self.send.map(|send| send.map_peer(&convert)),
            receive: self.receive.map(|receive| receive.map_peer(&convert)),
            root: self.root,
            count: self.count,
        }
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = P> {
        let transfers = self.send.into_iter().chain(self.receive);
        transfers.filter_map(|transfer| match transfer.peer {
            RankArgument::World(peer) => Some(peer),
            RankArgument::Local(_) | RankArgument::Null => None,
        })
    }
}
