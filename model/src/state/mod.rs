//! What a rank's threads wait for, and what the recorder knows of it. Peers are world ranks:
//! a [`Peer`] as one rank has it, and a [`FoldedPeer`] in a snapshot.

mod channels;
mod counts;
mod objects;
mod persistent;
mod record;
mod settling;
mod shared;
mod storage;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::channels::*;
pub use self::counts::*;
pub use self::objects::*;
pub use self::persistent::*;
pub use self::record::*;
pub use self::settling::*;
pub use self::shared::*;
pub use self::storage::*;
pub use self::waits::*;
use crate::{FoldedPeer, Peer};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RankState<P: Storage = Peer> {
    /// All threads but those known to be the MPI library's own, or idle workers of a pool.
    pub threads: P::Threads,
    pub record: Option<Record<P>>,
    pub doubts: BTreeSet<Doubt>,
}

/// Something that may end a rank's wait, and is no thread's MPI call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    /// A timer is armed, or may be, and its expiry runs the program's code.
    Timer,
    /// It handles a signal by which programs are told of events, such as SIGUSR1.
    SignalHandler,
    ChildProcess,
    /// One of its TCP connections is being opened, or has data that has not been taken.
    DataInFlight,
    /// It may use a network that the kernel does not show, and has not waited long.
    UnseenNetwork,
    /// It has not had the time for its other transfers, or for a collective of unknown size.
    LargeTransfer,
}

impl<P: Storage> RankState<P> {
    pub fn calls(&self) -> impl Iterator<Item = &ActiveCall> {
        self.threads
            .as_ref()
            .iter()
            .filter_map(|thread| match &thread.wait {
                Wait::Mpi(call) => Some(call),
                _ => None,
            })
    }
}

impl RankState {
    pub(crate) fn peers(&self) -> impl Iterator<Item = Peer> {
        self.record.iter().flat_map(|record| {
            let pending = record.operations.iter().map(|operation| operation.peer);
            pending.chain(record.channels.keys().map(|(_, peer)| *peer))
        })
    }

    pub(crate) fn map_peers(self, fold: impl Fn(Peer) -> FoldedPeer) -> RankState<FoldedPeer> {
        let operation = |operation: Operation| Operation {
            kind: operation.kind,
            object: operation.object,
            peer: fold(operation.peer),
            tag: operation.tag,
            bytes: operation.bytes,
            site: operation.site,
        };
        let channel = |((object, peer), channel)| ((object, fold(peer)), channel);
        let record = self.record.map(|record| Record {
            world_size: record.world_size,
            thread_multiple: record.thread_multiple,
            finalized: record.finalized,
            complete: record.complete,
            quiet: record.quiet,
            failure: record.failure,
            objects: record.objects.into(),
            operations: record.operations.into_iter().map(operation).collect(),
            channels: BTreeMap::from_iter(record.channels.into_iter().map(channel)).into(),
        });
        RankState {
            threads: self.threads.into(),
            record,
            doubts: self.doubts,
        }
    }
}
