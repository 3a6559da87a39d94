//! The two forms of a state: one rank's, which is easy to fill, and a snapshot's, which is small.
//! A million ranks that all differ would take over 10 GB in the first. Both are saved alike.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Channel, ObjectState, PackedChannels, Shared, SharedObjects, ThreadWait};
use crate::{CommunicatorId, FoldedPeer, Peer};

pub trait Stored: Clone + Debug + Default + Ord + Serialize + DeserializeOwned {}

impl<T: Clone + Debug + Default + Ord + Serialize + DeserializeOwned> Stored for T {}

/// How a state with this kind of peer keeps its tables.
pub trait Storage: Ord {
    type Threads: Stored + AsRef<[ThreadWait]>;
    type Objects: Stored;
    type Channels: Stored;

    fn object(objects: &Self::Objects, id: CommunicatorId) -> Option<&ObjectState>;
}

impl Storage for Peer {
    type Threads = Vec<ThreadWait>;
    type Objects = BTreeMap<CommunicatorId, ObjectState>;
    type Channels = BTreeMap<(CommunicatorId, Peer), Channel>;

    #[inline]
    fn object(objects: &Self::Objects, id: CommunicatorId) -> Option<&ObjectState> {
        objects.get(&id)
    }
}

impl Storage for FoldedPeer {
    type Threads = Shared<Vec<ThreadWait>>;
    type Objects = SharedObjects;
    type Channels = PackedChannels;

    #[inline]
    fn object(objects: &Self::Objects, id: CommunicatorId) -> Option<&ObjectState> {
        objects.get(&id)
    }
}
