//! The calls of all ranks, in the form that the analyses share.
//!
//! A rank *posts* operations and *waits* for them. A blocking call does both.

use std::ops::Range;
use std::rc::Rc;

use whyhang_model::MpiCall;
use whyhang_model::check::PathId;
use whyhang_trace::{ANY, CollectiveKind, Form};

use crate::communicators::{CommId, Communicators};
use crate::signatures::{DataId, Signatures};
use crate::table::Table;

/// An index into [`Job::ops`], in which each rank's are in the order of their posting.
pub type OpId = u32;
/// An index into [`Job::sites`].
pub type SiteId = u32;

/// In place of an index or a rank.
pub const NONE: u32 = u32::MAX;
/// As a partner: it may have one, but the traces do not tell which.
pub const UNCERTAIN: u32 = u32::MAX - 1;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Site {
    pub call: Rc<str>,
    pub path: PathId,
}

impl Site {
    pub fn call(&self) -> MpiCall {
        MpiCall::from_symbol(&self.call).unwrap_or(MpiCall::UNNAMED)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    /// MPI decides whether to buffer it.
    Send,
    SynchronousSend,
    /// Also a matched probe, which takes its message as a receive does.
    Receive,
    Probe,
    Collective,
}

/// Whether an operation has taken effect.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Fate {
    /// It has, or will as soon as it can.
    Posted,
    Cancelled,
    Failed,
    /// It was cancelled, and nobody asked with what result.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub kind: Kind,
    pub fate: Fate,
    pub any_source: bool,
    pub any_tag: bool,
    pub rank: u32,
    pub site: SiteId,
    pub comm: CommId,
    /// A world rank. A wildcard has the one that it matched, or `NONE`. A collective has the rank's
    /// own place in the communicator.
    pub peer: u32,
    /// A wildcard has the one that it matched, or `ANY`. A collective has its number, from 0.
    pub tag: i32,
    /// A [`DataId`], or for a collective an index into [`Job::arguments`].
    pub data: u32,
    /// The other end of the message, or for a collective an index into the instances.
    pub partner: OpId,
    /// Its first wait, as an index into [`Job::waits`].
    pub wait: u32,
}

impl Op {
    pub fn is_send(&self) -> bool {
        matches!(self.kind, Kind::Send | Kind::SynchronousSend)
    }

    pub fn is_receive_or_probe(&self) -> bool {
        matches!(self.kind, Kind::Receive | Kind::Probe)
    }

    pub fn partner(&self) -> Option<OpId> {
        (self.partner < UNCERTAIN).then_some(self.partner)
    }

    /// The tag that a receive or probe asked for.
    pub fn wanted_tag(&self) -> i32 {
        if self.any_tag { ANY } else { self.tag }
    }

    /// Whether this receive or probe, as the program gave it, fits a message to its rank.
    pub fn fits(&self, send: &Op) -> bool {
        self.comm == send.comm
            && (self.any_source || self.peer == send.rank)
            && (self.any_tag || self.tag == send.tag)
    }
}

/// A call has returned with this operation complete.
#[derive(Clone, Copy)]
pub struct Wait {
    pub op: OpId,
    /// Its rank has posted the operations below this one.
    pub posted: OpId,
    pub site: SiteId,
    /// An index into [`Job::choices`], or one of the constants.
    pub choice: u32,
}

impl Wait {
    /// The call needed this very operation.
    pub const NEEDED: u32 = NONE;
    /// The call may have returned without it, as a test does.
    pub const OPTIONAL: u32 = NONE - 1;
}

#[derive(Clone, Default)]
pub struct Timeline {
    pub ops: Range<OpId>,
    pub waits: Range<u32>,
    /// It has left `MPI_Finalize`, and all of its calls are known.
    pub has_ended: bool,
    /// It has made calls that are not known.
    pub is_cut: bool,
    pub finalize: Option<SiteId>,
    /// The operation and the wait at which a second thread began to communicate. From there on the
    /// order of its calls need not be the same in another run.
    pub horizon: Option<(OpId, u32)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Amounts {
    Ignored,
    Same(DataId),
    PerPeer(Rc<[DataId]>),
}

impl Amounts {
    pub fn of_peer(&self, peer: usize) -> Option<DataId> {
        match self {
            Self::Ignored => None,
            Self::Same(data) => Some(*data),
            Self::PerPeer(all) => all.get(peer).copied(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// An index into [`Job::reductions`].
    Predefined(u32),
    User {
        commutes: bool,
        /// Its offset in its file, or zero.
        function: u64,
    },
}

/// What a member has given to a collective.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Arguments {
    pub kind: CollectiveKind,
    pub form: Form,
    pub root: Option<i32>,
    pub reduction: Option<Reduction>,
    pub in_place: bool,
    pub sent: Amounts,
    pub received: Amounts,
}

#[derive(Default)]
pub struct Job {
    /// By rank.
    pub timelines: Vec<Timeline>,
    pub ops: Vec<Op>,
    pub waits: Vec<Wait>,
    /// For each wait for any of several operations: how many they are, and then those.
    pub choices: Vec<OpId>,
    /// The wildcards that a match order can name, with their ordinals, in order.
    pub ordinals: Vec<(OpId, u64)>,
    /// The calls that received what matched probes had taken.
    pub matched_receives: foldhash::HashMap<OpId, SiteId>,
    /// The ranks and communicators on which several threads have sent or received.
    pub shared_by_threads: foldhash::HashSet<(u32, CommId)>,
    /// The persistent requests that were waited for and never started, each with its wait.
    pub unstarted: Vec<(Op, SiteId)>,
    /// Windows or files may have ordered the ranks in ways that the replay does not follow.
    pub has_hidden_order: bool,
    pub sites: Table<Site>,
    pub arguments: Table<Arguments>,
    pub reductions: Table<Rc<str>>,
    pub communicators: Communicators,
    pub signatures: Signatures,
}

impl Job {
    #[inline]
    pub fn op(&self, id: OpId) -> &Op {
        &self.ops[id as usize]
    }

    #[inline]
    pub fn wait(&self, index: u32) -> &Wait {
        &self.waits[index as usize]
    }

    pub fn timeline(&self, rank: u32) -> &Timeline {
        &self.timelines[rank as usize]
    }

    pub fn ranks(&self) -> Range<u32> {
        0..self.timelines.len() as u32
    }

    /// The operations of which any would have ended the wait.
    pub fn choices_of<'a>(&'a self, wait: &'a Wait) -> &'a [OpId] {
        match self.choices.get(wait.choice as usize..) {
            Some([length, rest @ ..]) => &rest[..*length as usize],
            _ => std::slice::from_ref(&wait.op),
        }
    }

    pub fn ordinal(&self, op: OpId) -> Option<u64> {
        let at = self.ordinals.binary_search_by_key(&op, |it| it.0).ok()?;
        Some(self.ordinals[at].1)
    }

    /// How far a rank has posted when it stands at this wait, or after its last one.
    #[inline]
    pub fn posted_at(&self, rank: u32, wait: u32) -> OpId {
        let timeline = self.timeline(rank);
        match wait < timeline.waits.end {
            true => self.wait(wait).posted,
            false => timeline.ops.end,
        }
    }
}
