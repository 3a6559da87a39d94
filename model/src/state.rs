//! What a rank's threads wait for, and what the recorder knows of it. Peers are world ranks:
//! a [`Peer`] as one rank has it, and a [`FoldedPeer`] in a snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CodeAddress, CommunicatorId, FoldedPeer, MpiCall, Peer, Pid, Rank, Tag};

/// How long a call that MPI is free to finish early must stand still to count as blocked.
pub const SETTLE_TIME: Duration = Duration::from_secs(1);
/// The same where a pause of the network would not be seen.
pub const NETWORK_SETTLE_TIME: Duration = Duration::from_secs(45);
/// What a rank must have had of a processor while it stood still.
pub const MIN_CPU_TIME: Duration = Duration::from_millis(10);
/// A collective is given time for its data at this many bytes a second.
const SLOW_TRANSFER: f64 = 100e6;
/// Tags are counted by their remainder of this.
pub const TAG_BUCKETS: u32 = 17;

pub fn transfer_time(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / SLOW_TRANSFER)
}

macro_rules! plain_data {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        $item
    )*};
}

plain_data! {
    pub struct RankState<P: Ord = Peer> {
        /// All threads but those known to be the MPI library's own, or idle workers of a pool.
        pub threads: Vec<ThreadWait>,
        pub record: Option<Record<P>>,
        pub doubts: BTreeSet<Doubt>,
    }

    /// Something that may end a rank's wait, and is no thread's MPI call.
    #[derive(Copy)]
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

    pub struct ThreadWait {
        /// The real one only in a rank that has a [`Wait::Mutex`].
        pub tid: Pid,
        pub is_main: bool,
        pub wait: Wait,
    }

    pub enum Wait {
        /// For all we know, it goes on.
        Nothing,
        Mutex { address: u64, owner: Pid },
        Join(Pid),
        /// For Python's global lock, which this other thread holds.
        Gil(Pid),
        Mpi(ActiveCall),
        /// For some other thread of the rank, as at an OpenMP barrier.
        Team,
    }

    pub struct ActiveCall {
        pub call: MpiCall,
        /// One of its operations is enough, as for `MPI_Waitany`.
        pub any: bool,
        pub polls: bool,
        /// Indexes into the record's operations.
        pub operations: Vec<u32>,
        /// It also waits for something that is complete, or needs no other rank.
        pub has_ready: bool,
        /// It also waits for something that the recorder does not understand.
        pub has_unknown: bool,
    }

    #[derive(Default)]
    pub struct Record<P: Ord = Peer> {
        /// Of `MPI_COMM_WORLD`, as the rank's own MPI library sees it.
        pub world_size: u32,
        pub thread_multiple: bool,
        /// `MPI_Finalize` has returned.
        pub finalized: bool,
        /// The tables miss nothing, and were read while they stood still.
        pub complete: bool,
        /// Set if the rank made no progress between two looks.
        pub quiet: Option<Standstill>,
        pub failure: Option<Failure>,
        pub objects: BTreeMap<CommunicatorId, ObjectState>,
        /// Everything that has begun and not been seen to finish.
        pub operations: Vec<Operation<P>>,
        pub channels: BTreeMap<(CommunicatorId, P), Channel>,
    }

    /// At least so much: a snapshot has these rounded down.
    #[derive(Copy)]
    pub struct Standstill {
        pub duration: Duration,
        pub processor_time: Duration,
        /// It may have read or written through a system call meanwhile.
        pub did_io: bool,
    }

    #[derive(Copy)]
    pub struct Failure {
        /// Since the epoch.
        pub time: Duration,
        pub cause: FailureCause,
    }

    #[derive(Copy)]
    pub enum FailureCause {
        Signal { number: i32, address: Option<u64> },
        Abort(i32),
        /// Without `MPI_Finalize`.
        Exit(i32),
    }

    /// One rank's side of a communicator, window or file.
    #[derive(Default)]
    pub struct ObjectState {
        /// Its channels miss some messages.
        pub uncounted: bool,
        /// It stands for a group that is about to make a communicator.
        pub forming: bool,
        /// How many collective calls the rank has begun on it.
        pub collectives: u64,
        /// The latest of those, oldest first.
        pub history: Vec<Collective>,
    }

    pub struct Collective {
        pub call: MpiCall,
        pub root: Option<Rank>,
        pub site: Option<CodeAddress>,
    }

    pub struct Operation<P = Peer> {
        pub kind: OperationKind,
        pub object: CommunicatorId,
        pub peer: P,
        pub tag: Tag,
        pub bytes: u64,
        pub site: Option<CodeAddress>,
    }

    #[derive(Copy)]
    pub enum OperationKind {
        /// `number` counts the sends of its bucket.
        Send { synchronous: bool, number: u64 },
        /// `order` counts the rank's receives.
        Receive { deferrable: bool, order: u64 },
        Probe,
        Collective { number: u64 },
        /// MPI may put off taking a lock, so only `granted` says that it is held. The operation's
        /// bytes are those of the accesses that have not been flushed.
        Lock { exclusive: bool, granted: bool },
    }

    /// All messages ever sent to and received from one peer, by tag bucket.
    #[derive(Default)]
    pub struct Channel {
        pub sent: BTreeMap<u32, MessageCounts>,
        pub received: BTreeMap<u32, MessageCounts>,
        /// The tag and site of the latest send.
        pub last_send: Option<(i32, CodeAddress)>,
    }

    /// All sums wrap.
    #[derive(Copy, Default)]
    pub struct MessageCounts {
        pub count: u64,
        pub tags: u64,
        pub squares: u64,
    }

    /// A rank when it was first seen to stand still, by the clocks of its host.
    #[derive(Copy)]
    pub struct ProgressBaseline {
        pub moves: u64,
        pub polls: u64,
        pub since_boot: Duration,
        pub processor_time: Duration,
        pub io_bytes: u64,
    }
}

impl<P: Ord> RankState<P> {
    pub fn calls(&self) -> impl Iterator<Item = &ActiveCall> {
        self.threads.iter().filter_map(|thread| match &thread.wait {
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
            objects: record.objects,
            operations: record.operations.into_iter().map(operation).collect(),
            channels: record.channels.into_iter().map(channel).collect(),
        });
        RankState {
            threads: self.threads,
            record,
            doubts: self.doubts,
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
    pub fn channel(&self, object: CommunicatorId, own: Rank, peer: Rank) -> Option<&Channel> {
        let [offset, fixed] = FoldedPeer::forms(own, peer);
        (self.channels.get(&(object, offset))).or_else(|| self.channels.get(&(object, fixed)))
    }
}

impl<P: Ord> Record<P> {
    /// The operations that one of its rank's calls waits for.
    pub fn awaited_by(&self, call: &ActiveCall) -> impl Iterator<Item = &Operation<P>> {
        (call.operations.iter()).filter_map(|&index| self.operations.get(index as usize))
    }

    /// The collective with this number, while the rank remembers it.
    pub fn collective(&self, object: CommunicatorId, number: u64) -> Option<&Collective> {
        let state = self.objects.get(&object)?;
        let age = usize::try_from(state.collectives.checked_sub(number)?).ok()?;
        state.history.iter().rev().nth(age)
    }

    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        let history = self.objects.values().flat_map(|object| &object.history);
        let sends = self
            .channels
            .values()
            .filter_map(|channel| channel.last_send);
        (self
            .operations
            .iter()
            .filter_map(|operation| operation.site))
        .chain(history.filter_map(|entry| entry.site))
        .chain(sends.map(|(_, site)| site))
    }
}
