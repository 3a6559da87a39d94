//! What the recorder knows of one rank.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::channels::PackedChannel;
use super::persistent::{PersistentRequest, RequestKey};
use super::settling::{SETTLE_TIME, transfer_time};
use super::storage::Storage;
use super::waits::ActiveCall;
use crate::{CodeAddress, CommunicatorId, FoldedPeer, MpiCall, Peer, Rank, Tag, read_ahead};

/// Tags are counted by their remainder of this.
pub const TAG_BUCKETS: u32 = 17;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Record<P: Storage = Peer> {
    /// Of `MPI_COMM_WORLD`, as the rank's own MPI library sees it.
    pub world_size: u32,
    pub thread_multiple: bool,
    /// `MPI_Finalize` has returned.
    pub finalized: bool,
    /// The tables miss nothing, and were read while they stood still.
    pub complete: bool,
    /// Set if the rank made no progress between two samples.
    pub quiet: Option<Standstill>,
    pub failure: Option<Failure>,
    /// An [`ObjectState`] for each id.
    pub objects: P::Objects,
    /// Everything that has begun and not been seen to finish.
    pub operations: Vec<Operation<P>>,
    /// A [`Channel`] for each pair of an object and a peer.
    pub channels: P::Channels,
}

/// How long a rank has made no progress. These are lower bounds: a snapshot rounds them down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Standstill {
    pub duration: Duration,
    pub processor_time: Duration,
    /// It may have read or written through a system call meanwhile.
    pub did_io: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Failure {
    /// Since the epoch.
    pub time: Duration,
    pub cause: FailureCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FailureCause {
    Signal {
        number: i32,
        address: Option<u64>,
    },
    Abort(i32),
    /// Without `MPI_Finalize`.
    Exit(i32),
}

/// One rank's side of a communicator, window or file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectState {
    /// Its channels miss some messages.
    pub uncounted: bool,
    /// It stands for a group that is about to make a communicator.
    pub forming: bool,
    /// How many collective calls the rank has begun on it.
    pub collectives: u64,
    /// The latest of those, oldest first.
    pub history: Vec<Collective>,
    /// None for a predefined communicator.
    #[serde(default)]
    pub origin: Option<Origin>,
    #[serde(default)]
    pub is_freed: bool,
    /// With the latest ones that the rank has freed.
    #[serde(default)]
    pub persistent: BTreeMap<RequestKey, PersistentRequest>,
    /// The rank has made more of those.
    #[serde(default)]
    pub lacks_requests: bool,
}

/// The call that made a communicator, window or file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub call: MpiCall,
    pub site: Option<CodeAddress>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Collective {
    pub call: MpiCall,
    pub root: Option<Rank>,
    pub site: Option<CodeAddress>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Operation<P = Peer> {
    pub kind: OperationKind,
    pub object: CommunicatorId,
    pub peer: P,
    pub tag: Tag,
    pub bytes: u64,
    pub site: Option<CodeAddress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OperationKind {
    /// `number` counts the sends of its bucket.
    Send {
        synchronous: bool,
        number: u64,
    },
    /// `order` counts the rank's receives.
    Receive {
        deferrable: bool,
        order: u64,
    },
    Probe,
    Collective {
        number: u64,
    },
    /// MPI may put off taking a lock, so only `granted` says that it is held. The operation's
    /// bytes are those of the accesses that have not been flushed.
    Lock {
        exclusive: bool,
        granted: bool,
    },
    /// The latest start of one of its object's partitioned requests or persistent collectives.
    Persistent(RequestKey),
}

/// All messages ever sent to and received from one peer, by tag bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Channel {
    pub sent: BTreeMap<u32, MessageCounts>,
    pub received: BTreeMap<u32, MessageCounts>,
    /// The tag and site of the latest send.
    pub last_send: Option<(i32, CodeAddress)>,
    /// The latest send of each bucket.
    #[serde(default)]
    pub last_sends: BTreeMap<u32, LastSend>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LastSend {
    pub tag: i32,
    pub bytes: u64,
    pub site: Option<CodeAddress>,
}

/// How many messages there were, and the sums of their tags and of the tags' squares, which wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MessageCounts {
    pub count: u64,
    pub tags: u64,
    pub squares: u64,
}

/// A rank when it was first seen to stand still, by the clocks of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProgressBaseline {
    pub moves: u64,
    pub polls: u64,
    pub since_boot: Duration,
    pub processor_time: Duration,
    pub io_bytes: u64,
}

impl ObjectState {
    /// The one with this number, while the rank remembers it.
    pub fn collective(&self, number: u64) -> Option<&Collective> {
        let age = usize::try_from(self.collectives.checked_sub(number)?).ok()?;
        self.history.iter().rev().nth(age)
    }
}

impl OperationKind {
    /// Of a collective call, or of the one that made a persistent collective.
    pub fn collective_number(self) -> Option<u64> {
        match self {
            Self::Collective { number } | Self::Persistent(RequestKey::Collective(number)) => {
                Some(number)
            }
            _ => None,
        }
    }
}

impl<P> Operation<P> {
    /// How long it must stand still to count as blocked, if it is a collective.
    pub fn collective_settle_time(&self) -> Duration {
        SETTLE_TIME.max(transfer_time(self.bytes))
    }
}

impl Record<FoldedPeer> {
    /// The channel between `own`, which has this record, and `peer`.
    #[inline]
    pub fn channel(
        &self,
        object: CommunicatorId,
        own: Rank,
        peer: Rank,
    ) -> Option<PackedChannel<'_>> {
        let [offset, fixed] = FoldedPeer::forms(own, peer);
        (self.channels.get(&(object, offset))).or_else(|| self.channels.get(&(object, fixed)))
    }

    /// Brings the start of its objects and channels into the processor's cache.
    #[inline]
    pub fn read_ahead(&self) {
        read_ahead(&self.objects.0, |(id, _)| id.0);
        read_ahead(&self.channels.keys, |(_, end)| (*end).into());
        read_ahead(&self.channels.bytes, |&byte| byte.into());
    }

    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        let history = self.objects.values().flat_map(|object| &object.history);
        let made = self.objects.values().flat_map(|object| {
            let requests = object.persistent.values().filter_map(|it| it.site);
            requests.chain(object.origin.as_ref().and_then(|it| it.site))
        });
        (self
            .operations
            .iter()
            .filter_map(|operation| operation.site))
        .chain(history.filter_map(|entry| entry.site))
        .chain(self.channels.sites())
        .chain(made)
    }
}

impl<P: Storage> Record<P> {
    /// The operations that one of its rank's calls waits for.
    pub fn awaited_by(&self, call: &ActiveCall) -> impl Iterator<Item = &Operation<P>> {
        (call.operations.iter()).filter_map(|&index| self.operations.get(index as usize))
    }

    /// The collective with this number, while the rank remembers it.
    pub fn collective(&self, object: CommunicatorId, number: u64) -> Option<&Collective> {
        P::object(&self.objects, object)?.collective(number)
    }

    pub fn persistent(
        &self,
        object: CommunicatorId,
        key: RequestKey,
    ) -> Option<&PersistentRequest> {
        P::object(&self.objects, object)?.persistent.get(&key)
    }

    /// The call that began a collective operation, or made its persistent request.
    pub fn collective_call(&self, operation: &Operation<P>) -> Option<&MpiCall> {
        match operation.kind {
            OperationKind::Collective { number } => {
                Some(&self.collective(operation.object, number)?.call)
            }
            OperationKind::Persistent(key @ RequestKey::Collective(_)) => {
                Some(&self.persistent(operation.object, key)?.call)
            }
            _ => None,
        }
    }
}
