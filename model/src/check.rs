//! What `whyhang check` has found in the traces of a job's MPI calls.

pub(crate) mod setup;

use serde::{Deserialize, Serialize};

use self::setup::{FaultFilter, Trial};
use crate::{CallPath, CodeAddress, Communicator, MpiCall, Peer, Rank, RankSet, Tag};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// The ranks whose traces were read, whole or not.
    pub ranks: RankSet,
    /// How many calls those have.
    pub calls: u64,
    /// What each [`PathId`] stands for.
    pub paths: Vec<CallPath>,
    /// A fault that may have caused others comes before them.
    pub faults: Vec<Fault>,
    /// No run has confirmed these. Those that would hang come first.
    pub races: Vec<Race>,
    pub leftovers: Vec<Leftover>,
    /// How many jobs of the command it covers. The checker leaves this and the rest to its caller.
    pub jobs: u32,
    /// The command may have started further jobs.
    pub has_unchecked_jobs: bool,
    /// The command as a shell reads it, for repeating a race.
    pub command: String,
    pub trials: Vec<Trial>,
    pub filter: FaultFilter,
}

/// An index into [`Check::paths`]. It is equal on all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PathId(pub u32);

/// All occurrences of one kind of fault at the same calls. Its facts are those of the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// The first is where the fault began. Each kind says what the others are.
    pub calls: Vec<CheckedCall>,
    /// The communicator, window or file of the first call.
    pub object: Option<Communicator>,
    pub count: u64,
}

/// One end of a fault or a race.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckedCall {
    pub call: MpiCall,
    pub path: PathId,
    /// The ranks that have made it in any occurrence.
    pub ranks: RankSet,
    /// The rank of the first occurrence, with the peer and tag that it gave to a send or receive.
    pub rank: Rank,
    pub peer: Option<Peer>,
    pub tag: Option<Tag>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// The first call is a send that returned only because MPI buffered it. The first `cycle` calls
    /// would wait for each other, and the rest are their waits and their other ends. The calls of all
    /// ranks at one place are one call.
    BufferedSend { cycle: u32 },
    /// The same, where no such send takes part and the first call is a collective that returned
    /// before all members had entered it.
    UnsynchronizedCollective { cycle: u32 },
    /// Two members' collective calls of this number, from 1. The first is the minority's.
    CollectiveMismatch { number: u64, difference: Difference },
    /// These members ended without the call. The second call, if any, is their `MPI_Finalize`.
    MissingCollective { number: u64, absent: RankSet },
    /// The sending call and the receiving call. In a collective, the minority's comes first. A put or
    /// a get is both.
    TypeMismatch(TypeMismatch),
    /// The send, and then perhaps a receive of its destination that has matched nothing either.
    UnreceivedMessage,
    /// The call that made or started the request, and then those that its problem names.
    UnfinishedRequest(RequestProblem),
    /// The call that opened it, and then the one that freed its window or ended MPI.
    OpenEpoch(Epoch),
    /// The call that made the objects, and then perhaps one that has freed others of them. The count
    /// is that of the objects.
    Leak { handle: Handle, sign: LeakSign },
    /// The send, and the call that completed it.
    ChangedSendBuffer,
    /// The later receive, and the pending one.
    OverlappingReceives,
    /// A receive, and a send from the same bytes that is pending at the same time.
    ReceiveOverlapsSend,
    /// A run with this order has failed. The calls are those of [`Race::calls`].
    Race { order: Vec<ForcedMatch> },
}

/// Pairs are in the order of the fault's calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Difference {
    /// They are different collectives.
    Call,
    /// They are the blocking, nonblocking or persistent forms of one collective.
    Form,
    Root(Root, Root),
    /// A predefined reduction has its name, such as `MPI_SUM`, and the program's own has none.
    Operation(Option<String>, Option<String>),
    /// Only one of them gives `MPI_IN_PLACE`, where all or none must.
    InPlace,
    /// One has the other as a neighbour more often than the other has it.
    Neighbours,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Root {
    /// In the communicator, as the call gave it.
    Rank(u32),
    /// `MPI_ROOT`.
    Own,
    /// `MPI_PROC_NULL`.
    Null,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TypeMismatch {
    pub is_collective: bool,
    /// Of the fault's first call and of its second.
    pub first: Data,
    pub second: Data,
    /// None if they agree as far as both reach, and so differ only in length.
    pub element: Option<DifferentElement>,
}

/// A count and a datatype.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Data {
    pub is_sent: bool,
    pub count: u64,
    /// A predefined type's name, such as `MPI_INT`.
    pub datatype: Option<String>,
    /// How many basic elements that makes.
    pub elements: u64,
}

/// The first place at which two type signatures differ.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DifferentElement {
    /// From 0.
    pub index: u64,
    pub first: String,
    pub second: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RequestProblem {
    /// It was active at `MPI_Finalize`, which is the last call.
    NeverCompleted,
    /// A persistent request that was never started. The second call has waited for it, or is
    /// `MPI_Finalize`.
    NeverStarted,
    /// A persistent request was started while it was active.
    StartedTwice,
    /// It was freed while active: a collective's, or a receive's after which no call could show that
    /// the message had come.
    Freed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Epoch {
    /// `MPI_Win_lock` or `MPI_Win_lock_all` has no unlock.
    Lock,
    /// `MPI_Win_start` has no `MPI_Win_complete`.
    Access,
    /// `MPI_Win_post` has no `MPI_Win_wait`.
    Exposure,
    /// An access, which is the first call, has no `MPI_Win_fence` after it.
    Fence,
    /// An access, which is the only call, is in no epoch.
    Unopened,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Handle {
    Communicator,
    Datatype,
    Window,
    File,
    Group,
    Operation,
    /// A persistent one that is not active.
    Request,
    Info,
    Other,
}

/// What tells a leak from an object that is merely left at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LeakSign {
    /// Another handle was stored in its variable, and it was never used again.
    LostHandle,
    /// One call has made more and more of them, and the earlier ones were not used again.
    Growth,
    /// The standard demands that it is freed or closed before `MPI_Finalize`.
    MustBeFreed,
}

/// Objects that were alive at `MPI_Finalize`, with no sign of a leak. They are no fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftover {
    pub handle: Handle,
    pub made_by: CheckedCall,
    pub count: u64,
}

/// A wildcard receive or probe that could have matched another sender's message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Race {
    pub receive: CheckedCall,
    pub matched: CheckedCall,
    pub other: CheckedCall,
    /// Where ranks would wait for ever after the other match, if each went on to make the same
    /// calls. Empty if none would, or if the calls do not tell.
    pub stuck: Vec<CheckedCall>,
    /// It forces the other match, which is its last entry, and the matches that lead up to it. It
    /// is empty for a persistent receive, which cannot be forced.
    pub order: Vec<ForcedMatch>,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ForcedMatch {
    pub rank: Rank,
    /// Among the rank's wildcard receives and probes, as the recorder numbers them.
    pub ordinal: u64,
    pub source: Rank,
}

impl Race {
    pub fn would_hang(&self) -> bool {
        !self.stuck.is_empty()
    }

    /// The same order, but with the match that the run had.
    pub fn first_order(&self) -> Vec<ForcedMatch> {
        let mut order = self.order.clone();
        if let Some(last) = order.last_mut() {
            last.source = self.matched.rank;
        }
        order
    }

    /// The receive, the send that it matched, and the other send.
    pub fn calls(&self) -> [&CheckedCall; 3] {
        [&self.receive, &self.matched, &self.other]
    }
}

impl Check {
    /// A job has one, from the traces of all ranks. Of two, the order of merging must not choose.
    pub(crate) fn merge(&mut self, other: Self) {
        if postcard::to_stdvec(&other).ok() > postcard::to_stdvec(self).ok() {
            *self = other;
        }
    }

    /// None if the caller of the checker had no path for it.
    pub fn path(&self, id: PathId) -> Option<&CallPath> {
        self.paths.get(id.0 as usize)
    }

    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        self.paths.iter().flat_map(|path| &path.0).copied()
    }

    pub fn checked_calls(&self) -> impl Iterator<Item = &CheckedCall> {
        let races = self.races.iter();
        (self.faults.iter().flat_map(|fault| &fault.calls))
            .chain(races.flat_map(|race| race.calls().into_iter().chain(&race.stuck)))
            .chain(self.leftovers.iter().map(|left| &left.made_by))
    }
}
