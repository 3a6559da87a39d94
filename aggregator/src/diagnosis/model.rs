//! Who waits for whom. The recorder and the queues are both brought into this form.

use std::collections::BTreeMap;

use whyhang_protocol::{CodeAddress, CommunicatorId, MpiCall, Peer, Pid, Rank, RankSet, Tag};

#[derive(Default)]
pub struct Model {
    /// The calls that lack something. A rank has one for each such thread.
    pub waiters: BTreeMap<Rank, Vec<Blocked>>,
    /// Sets of ranks that many needs share, so that a collective costs its size and not its square.
    pub groups: Vec<RankSet>,
    pub meetings: Vec<Meeting>,
    pub strays: Vec<Stray>,
    pub names: BTreeMap<CommunicatorId, String>,
    /// They will never send or receive again.
    pub finalizing: RankSet,
    /// They wait in calls for which all counterparts are there.
    pub agreeing: RankSet,
    /// Those of them that are in a collective, by the call and then by the bytes they gave it.
    pub sizes: BTreeMap<(CommunicatorId, u64), BTreeMap<u64, RankSet>>,
}

pub struct Blocked {
    pub tid: Option<Pid>,
    pub call: MpiCall,
    /// One of its needs is enough.
    pub any: bool,
    pub polls: bool,
    /// Some part of it may finish by itself, or is not understood.
    pub has_loose_end: bool,
    pub needs: Vec<Need>,
}

pub struct Need {
    pub what: What,
    pub object: CommunicatorId,
    /// Who would have to act.
    pub on: Target,
    pub proof: Proof,
    pub site: Option<CodeAddress>,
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
    Group(usize),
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
    pub sites: Vec<(Rank, CodeAddress)>,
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

impl Model {
    pub fn group(&mut self, ranks: RankSet) -> Target {
        self.groups.push(ranks);
        Target::Group(self.groups.len() - 1)
    }

    pub fn ranks(&self, target: Target) -> std::borrow::Cow<'_, RankSet> {
        match target {
            Target::Rank(rank) => std::borrow::Cow::Owned(rank.into()),
            Target::Group(index) => std::borrow::Cow::Borrowed(&self.groups[index]),
        }
    }

    pub fn needs_of<'a>(
        &'a self,
        ranks: &'a RankSet,
    ) -> impl Iterator<Item = (Rank, &'a Blocked, &'a Need)> {
        let calls = within(&self.waiters, ranks)
            .flat_map(|(rank, calls)| calls.iter().map(move |call| (rank, call)));
        calls.flat_map(|(rank, call)| call.needs.iter().map(move |need| (rank, call, need)))
    }

    pub fn name(&self, object: CommunicatorId) -> &str {
        self.names
            .get(&object)
            .map_or("an unknown communicator", |name| name)
    }
}

/// The entries of `ranks`, at a cost that follows the map and not the size of the set.
pub fn within<'a, T>(
    map: &'a BTreeMap<Rank, T>,
    ranks: &'a RankSet,
) -> impl Iterator<Item = (Rank, &'a T)> {
    let ranges = ranks
        .ranges()
        .flat_map(|range| map.range(Rank(*range.start())..=Rank(*range.end())));
    ranges.map(|(&rank, value)| (rank, value))
}
