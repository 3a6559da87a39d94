//! Who waits for whom. The recorder and the queues are both brought into this form.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{CodeAddress, CommunicatorId, MpiCall, Peer, Rank, RankSet, Tag};

use super::blocked_calls::Waiters;
use crate::findings::uncompared::Uncompared;

/// The ranks that made a call at each place.
pub type Sites = BTreeMap<CodeAddress, RankSet>;

#[derive(Default)]
pub struct Model<'a> {
    /// It was made from records, and not from queues.
    pub is_recorded: bool,
    /// What was read of them may no longer hold, so they neither wait nor agree.
    pub stale: RankSet,
    pub waiters: Waiters<'a>,
    /// What ranks wait for besides their needs: operations that have their counterparts, with who
    /// has those, or with nobody for one that is not understood.
    pub transfers: Vec<(Rank, Option<Target>)>,
    /// Sets of ranks that many needs share, so that a collective costs its size and not its square.
    pub groups: Vec<RankSet>,
    pub meetings: Vec<Meeting>,
    /// For each object of those meetings, the first remembered call in which its members differ.
    pub mismatches: BTreeMap<CommunicatorId, Meeting>,
    pub strays: Vec<Stray>,
    pub names: BTreeMap<CommunicatorId, String>,
    /// They will never send or receive again.
    pub finalizing: RankSet,
    /// They wait in calls for which all counterparts are there.
    pub agreeing: RankSet,
    /// Messages of mixed tags are outstanding, and it is not known whether one is what they need.
    pub unsure: RankSet,
    /// What might still be wrong with those calls.
    pub uncompared: BTreeSet<Uncompared>,
    /// Those of them that are in a collective, by the call and then by the bytes they gave it.
    pub sizes: BTreeMap<(CommunicatorId, u64), BTreeMap<u64, RankSet>>,
}

#[derive(Clone, Copy)]
pub struct Blocked<'a> {
    /// Its place among the threads of the rank's state.
    pub thread: Option<u32>,
    pub call: &'a str,
    /// One of its needs is enough.
    pub any: bool,
    pub polls: bool,
    /// Some part of it may finish by itself, or is not understood.
    pub has_loose_end: bool,
    /// What is not understood may run the program's code, as a generalized request does.
    pub has_unknown: bool,
}

#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub what: What,
    pub object: CommunicatorId,
    /// Who would have to act.
    pub on: Target,
    pub proof: Proof,
    pub site: Option<&'a CodeAddress>,
}

#[derive(Clone, Copy)]
pub enum What {
    Receive {
        from: Peer,
        tag: Tag,
        probes: bool,
    },
    Send {
        to: Rank,
        tag: Tag,
        bytes: Option<u64>,
        standard: bool,
    },
    Collective {
        meeting: usize,
    },
    Lock {
        target: Peer,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    Rank(Rank),
    Group(u32),
}

/// A target is stuck if all of its ranks are.
#[derive(Clone, Copy)]
pub enum Proof {
    None,
    /// By MPI's rules, it cannot finish while the target is stuck.
    Firm(Target),
    /// MPI was free to finish it. If it has not by now, it will not while the target is stuck.
    Settled(Target),
}

/// One collective call of one communicator, window or file, and what each member made of it.
pub struct Meeting {
    pub object: CommunicatorId,
    pub number: Option<u64>,
    /// By call and root.
    pub calls: BTreeMap<(MpiCall, Option<Rank>), RankSet>,
    pub sites: Sites,
    pub absent: RankSet,
}

/// A message that was sent, and that no receive fits.
pub struct Stray {
    pub from: Rank,
    pub to: Rank,
    pub object: CommunicatorId,
    pub tag: i32,
    pub site: Option<CodeAddress>,
}

impl Blocked<'_> {
    /// The recorder counts a window's epochs as messages, with tags that the program does not know.
    pub fn is_on_window(&self) -> bool {
        self.call.starts_with("MPI_Win_")
    }
}

impl Model<'_> {
    pub fn group(&mut self, ranks: RankSet) -> Target {
        self.groups.push(ranks);
        Target::Group(self.groups.len() as u32 - 1)
    }

    pub fn name(&self, object: CommunicatorId) -> &str {
        self.names
            .get(&object)
            .map_or("an unknown communicator", |name| name)
    }
}
