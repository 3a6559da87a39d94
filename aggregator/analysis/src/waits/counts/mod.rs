//! Comparing the counts that the members of a communicator gave one collective call.

mod members;
mod neighbours;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use whyhang_model::{Amounts, CallCounts, CommunicatorId, MpiCall, Rank, RankSet, Snapshot};

use super::graph::Sites;

/// Runs and edges of all ranks, over all comparisons. Further calls are not compared.
const MAX_COMPARED: u64 = 1 << 25;

type Rows<'a> = [(&'a CallCounts, &'a RankSet)];

pub struct CountComparer<'a> {
    snapshot: &'a Snapshot,
    by_object: HashMap<CommunicatorId, Vec<(&'a CallCounts, &'a RankSet)>>,
    room: Cell<u64>,
}

pub struct CountMismatch<'a> {
    pub object: CommunicatorId,
    pub number: u64,
    pub call: &'a MpiCall,
    pub sites: Sites,
    pub disagreement: Disagreement,
}

pub enum Disagreement {
    /// The ranks that gave each number of bytes, where all must give the same.
    Common(BTreeMap<u64, RankSet>),
    Pairs(Pairs),
}

pub struct Pairs {
    pub example: Pair,
    /// Both ends of every pair that disagrees.
    pub involved: RankSet,
    /// The same without those that disagree only with a rank that disagrees with most.
    pub culprits: RankSet,
}

/// What a sender and a receiver each say of the data between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub sender: Rank,
    pub receiver: Rank,
    pub sent: u64,
    pub expected: u64,
    /// How many edges the sender and the receiver have declared, if that differs.
    pub edges: Option<(usize, usize)>,
}

impl Pair {
    /// Libraries send nothing for a count of zero, so one end waits or leaves a message behind.
    pub fn is_one_sided(&self) -> bool {
        self.edges.is_some() || self.sent == 0 || self.expected == 0
    }

    /// MPI forbids a buffer that is too large, but libraries seldom mind it.
    pub fn is_tolerated(&self) -> bool {
        !self.is_one_sided() && self.sent < self.expected
    }

    /// The greatest best explains why `affected` wait or have failed.
    fn weight(&self, affected: &RankSet) -> impl Ord + use<> {
        let has = |rank| affected.contains(rank);
        (
            !self.is_tolerated(),
            has(self.receiver),
            has(self.sender),
            self.sender != self.receiver,
            std::cmp::Reverse((self.receiver, self.sender)),
        )
    }
}

impl<'a> CountComparer<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut by_object = HashMap::<_, Vec<_>>::default();
        for (counts, ranks) in &snapshot.counts {
            by_object
                .entry(counts.object)
                .or_default()
                .push((counts, ranks));
        }
        Self {
            snapshot,
            by_object,
            room: Cell::new(MAX_COMPARED),
        }
    }

    fn rows(&self, object: CommunicatorId, number: u64) -> Vec<(&'a CallCounts, &'a RankSet)> {
        let all = self.by_object.get(&object).into_iter().flatten().copied();
        Vec::from_iter(all.filter(|(it, _)| (it.first..=it.last).contains(&number)))
    }

    /// Whether the counts of all members are known, and agree.
    pub fn agree(&self, object: CommunicatorId, number: u64) -> bool {
        let known = RankSet::union_of(self.rows(object, number).into_iter().map(|it| it.1));
        (self.snapshot.objects.get(&object)).is_some_and(|it| it.members() == known)
            && self.mismatch(object, number, &known).is_none()
            && self.room.get() > 0
    }

    /// The calls before this one at which some member's counts changed, the latest first.
    pub fn changes_before(&self, object: CommunicatorId, number: u64) -> impl Iterator<Item = u64> {
        let firsts = self.by_object.get(&object).into_iter().flatten();
        let earlier = firsts
            .map(|(it, _)| it.first)
            .filter(|&first| first < number);
        BTreeSet::from_iter(earlier).into_iter().rev()
    }

    /// Among the members whose counts are known. None also if they made different calls.
    pub fn mismatch(
        &self,
        object: CommunicatorId,
        number: u64,
        affected: &RankSet,
    ) -> Option<CountMismatch<'a>> {
        let (rows, communicator) = (
            self.rows(object, number),
            self.snapshot.objects.get(&object)?,
        );
        let &(first, _) = rows.first()?;
        if (rows.iter()).any(|(it, _)| (&it.call, it.root) != (&first.call, first.root)) {
            return None;
        }
        let disagreement = match first.amounts {
            Amounts::Common(_) => Disagreement::Common(common(&rows)?),
            Amounts::Members { .. } => {
                self.spend(&rows)?;
                Disagreement::Pairs(members::compare(communicator, &rows, affected)?)
            }
            Amounts::Neighbours { .. } => {
                self.spend(&rows)?;
                Disagreement::Pairs(neighbours::compare(&rows, affected)?)
            }
        };
        let mut sites = Sites::new();
        for (site, ranks) in rows
            .iter()
            .filter_map(|(it, ranks)| Some((it.site?, *ranks)))
        {
            *sites.entry(site).or_default() |= ranks;
        }
        Some(CountMismatch {
            object,
            number,
            call: &first.call,
            sites,
            disagreement,
        })
    }

    fn spend(&self, rows: &Rows) -> Option<()> {
        let costs = rows
            .iter()
            .map(|(it, ranks)| it.entries().saturating_mul(ranks.len()));
        let cost = costs.fold(0, u64::saturating_add);
        self.room.set(self.room.get().saturating_sub(cost));
        (self.room.get() > 0).then_some(())
    }
}

fn common(rows: &Rows) -> Option<BTreeMap<u64, RankSet>> {
    let mut sizes = BTreeMap::<_, RankSet>::new();
    for &(counts, ranks) in rows {
        if let Amounts::Common(bytes) = counts.amounts {
            *sizes.entry(bytes).or_default() |= ranks;
        }
    }
    (sizes.len() > 1).then_some(sizes)
}
