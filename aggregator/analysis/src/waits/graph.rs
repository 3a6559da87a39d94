//! The wait-for graph, which all wait sources add to.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use whyhang_model::{
    CodeAddress, Communicator, CommunicatorId, MpiCall, Peer, Rank, RankSet, Snapshot, Tag,
};

use super::blocked_calls::Waiters;
use super::records::MessageBalance;
use super::states::StateClasses;
use super::uncompared::Uncompared;
use crate::messages::communicators;

/// The ranks that made a call at each place.
pub type Sites = BTreeMap<CodeAddress, RankSet>;

#[derive(Default)]
pub struct WaitGraph<'a> {
    /// Some rank has a complete record.
    pub has_records: bool,
    /// The ranks whose records say what they wait for in MPI, or show that they have moved on.
    pub from_records: RankSet,
    /// The ranks whose waits in MPI are known from their queues or their arguments.
    pub from_queues: RankSet,
    /// Those of them of which only the arguments are known, and no other request or message.
    pub from_arguments: RankSet,
    /// MPI runs each of these as a job of its own.
    pub isolated: RankSet,
    /// Proven never to communicate again. The ranks in `MPI_Finalize` may be among them.
    pub stuck: RankSet,
    /// For each state class and each of its threads, what wakes it if it is not blocked in MPI.
    pub woken_by: Vec<Rc<[WokenBy]>>,
    pub lock_cycles: Vec<LockCycle<'a>>,
    /// The ranks that wait on their GPUs.
    pub on_gpu: RankSet,
    /// Some thread of theirs waits on a GPU, and nobody has asked for that to be read.
    pub unread_gpus: RankSet,
    /// What was read of these ranks may no longer hold, so they neither wait nor agree.
    pub stale: RankSet,
    pub waiters: Waiters<'a>,
    /// What ranks wait for besides their needs: operations that have their counterparts, with who
    /// has those, or with nobody for one that is not understood.
    pub transfers: Vec<(Rank, Option<WaitTarget>)>,
    /// Sets of ranks that many needs share, so that a collective costs its size and not its square.
    pub groups: Vec<RankSet>,
    pub collectives: Vec<CollectiveCall>,
    /// For each object of those collectives, the first remembered call in which its members differ.
    pub mismatches: BTreeMap<CommunicatorId, CollectiveCall>,
    /// Those of the collectives that are persistent, each with the number of its start.
    pub unstarted: BTreeMap<usize, u64>,
    pub partitions: Vec<PartitionWait>,
    /// The unmatched messages that only queues show.
    pub(super) unmatched_in_queues: Vec<UnmatchedMessage>,
    pub(super) unmatched: OnceCell<Vec<UnmatchedMessage>>,
    pub(super) evidence: Option<(&'a Snapshot, StateClasses<'a>)>,
    /// Communicators, windows and files, each with the name that reports give it.
    pub communicators: BTreeMap<CommunicatorId, (String, Cow<'a, Communicator>)>,
    /// The communicators that are known only from queues, in a job that also has records. Each may
    /// be any of the recorded ones that are listed with it.
    pub ambiguous: BTreeMap<CommunicatorId, Vec<CommunicatorId>>,
    /// They will never send or receive again.
    pub finalizing: RankSet,
    /// Those of them that are in their last `MPI_Session_finalize`.
    pub finalizing_sessions: RankSet,
    /// They wait in calls for which all counterparts are there.
    pub agreeing: RankSet,
    /// Messages of mixed tags are outstanding, and it is not known whether one is what they need.
    pub unsure: RankSet,
    /// What might still be wrong with those calls.
    pub uncompared: BTreeSet<Uncompared>,
    /// Those of them that are in a collective, by the call and then by the bytes they gave it.
    pub sizes: BTreeMap<(CommunicatorId, u64), BTreeMap<u64, RankSet>>,
}

/// What wakes a thread that is not blocked in MPI.
#[derive(Clone, Copy)]
pub enum WokenBy {
    Itself,
    /// By its place among the threads of the rank's state.
    Thread(u32),
    AnyThread,
}

/// Threads that wait for each other, within each of these ranks.
pub struct LockCycle<'a> {
    pub ranks: &'a RankSet,
    pub threads: usize,
}

/// A thread's MPI call that cannot return until other ranks act.
#[derive(Clone, Copy, PartialEq)]
pub struct BlockedCall<'a> {
    /// Its place among the threads of the rank's state.
    pub thread: Option<u32>,
    pub call: &'a str,
    /// One of its needs is enough.
    pub any: bool,
    pub polls: bool,
    /// Some part of it may finish by itself, or is not understood.
    pub has_free_part: bool,
    /// What is not understood may run the program's code, as a generalized request does.
    pub has_unknown: bool,
}

/// One operation that a blocked call waits for: an edge of the graph.
#[derive(Clone, Copy, PartialEq)]
pub struct Need<'a> {
    pub kind: NeedKind,
    pub object: CommunicatorId,
    /// Who would have to act.
    pub on: WaitTarget,
    pub proof: Proof,
    pub site: Option<&'a CodeAddress>,
    /// The peer, tag or communicator of its message is unknown. An unknown tag stands as `Tag::Any`.
    pub is_vague: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NeedKind {
    Receive {
        from: Peer,
        tag: Tag,
        probes: bool,
    },
    Send {
        to: Peer,
        tag: Tag,
        bytes: Option<u64>,
        standard: bool,
    },
    Collective {
        /// An index into [`WaitGraph::collectives`].
        collective: usize,
    },
    Lock {
        target: Peer,
    },
    Partition {
        /// An index into [`WaitGraph::partitions`].
        index: usize,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WaitTarget {
    Rank(Rank),
    /// An index into [`WaitGraph::groups`].
    Group(u32),
}

/// What a need contributes to a proof. A target is stuck if all of its ranks are.
#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    None,
    /// By MPI's rules, it cannot finish while the target is stuck.
    Guaranteed(WaitTarget),
    /// MPI was free to finish it. If it has not by now, it will not while the target is stuck.
    Settled(WaitTarget),
}

/// One collective call of one communicator, window or file, and what each member made of it.
pub struct CollectiveCall {
    pub object: CommunicatorId,
    pub number: Option<u64>,
    /// By call and root.
    pub calls: BTreeMap<(MpiCall, Option<Rank>), RankSet>,
    pub sites: Sites,
    pub absent: RankSet,
}

/// A partitioned transfer that one of its ends holds up.
pub struct PartitionWait {
    pub sender: Rank,
    pub receiver: Rank,
    pub tag: i32,
    pub fault: PartitionFault,
    /// Where that end made its request.
    pub site: Option<CodeAddress>,
}

#[derive(Clone, Copy)]
pub enum PartitionFault {
    Unready {
        first: Option<u32>,
        count: u32,
        partitions: u32,
    },
    NotStarted,
    NotMade,
}

/// A message that was sent, and that no receive fits.
#[derive(Clone, Copy)]
pub struct UnmatchedMessage {
    pub from: Rank,
    pub to: Rank,
    pub object: CommunicatorId,
    pub tag: i32,
    pub site: Option<CodeAddress>,
}

impl CollectiveCall {
    /// Whether the arguments of the calls that members stand in show different roots. Only then does
    /// a call without a number have roots.
    pub fn differs_in_pending_roots(&self) -> bool {
        self.number.is_none() && self.calls.keys().any(|(_, root)| root.is_some())
    }
}

impl BlockedCall<'_> {
    /// The recorder counts a window's epochs as messages, with tags that the program does not know.
    pub fn is_on_window(&self) -> bool {
        self.call.starts_with("MPI_Win_")
    }
}

impl WaitGraph<'_> {
    /// They are looked for only if a cause needs them. Behind one late rank there may be millions.
    pub fn unmatched(&self) -> &[UnmatchedMessage] {
        self.unmatched.get_or_init(|| {
            let recorded = self.evidence.iter().filter(|_| self.has_records);
            let recorded = recorded
                .flat_map(|(snapshot, states)| MessageBalance::new(snapshot, states).unmatched());
            Vec::from_iter(recorded.chain(self.unmatched_in_queues.iter().copied()))
        })
    }

    /// The call with which these finalizing ranks have ended MPI.
    pub fn finalize_call(&self, ranks: &RankSet) -> &'static str {
        match !ranks.is_empty() && ranks.is_subset(&self.finalizing_sessions) {
            true => super::calls::FINALIZE_SESSION,
            false => super::calls::FINALIZE,
        }
    }

    pub fn group(&mut self, ranks: RankSet) -> WaitTarget {
        self.groups.push(ranks);
        WaitTarget::Group(self.groups.len() as u32 - 1)
    }

    pub fn name(&self, object: CommunicatorId) -> &str {
        self.communicators
            .get(&object)
            .map_or(communicators::bare_name(object), |(name, _)| name)
    }

    /// Whether two different ids may stand for one communicator.
    pub fn may_be_aliases(&self, one: CommunicatorId, other: CommunicatorId) -> bool {
        let may_be = |one, other| (self.ambiguous.get(one)).is_some_and(|ids| ids.contains(other));
        may_be(&one, &other)
            || may_be(&other, &one)
            || [one, other].into_iter().any(communicators::is_vague)
    }
}
