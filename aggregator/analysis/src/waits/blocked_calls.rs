//! The calls that lack something, in flat tables, since every rank of a job may be in one.

use std::ops::Range;

use whyhang_model::{Rank, RankSet};

use super::graph::{BlockedCall, Need, NeedKind};

/// How many of the latest calls a new one is compared with.
const MAX_COMPARED: usize = 8;

#[derive(Default)]
pub struct Waiters<'a> {
    pub ranks: RankSet,
    /// Each rank's part of `calls`. Parts may overlap.
    by_rank: Vec<Range<u32>>,
    /// Each with its part of `needs`.
    calls: Vec<(BlockedCall<'a>, Range<u32>)>,
    needs: Vec<Need<'a>>,
}

impl<'a> Waiters<'a> {
    /// A rank has a call for each blocked thread. They must be added one after another.
    pub fn add(&mut self, rank: Rank, call: BlockedCall<'a>, needs: &[Need<'a>]) {
        if self.by_rank.len() <= rank.index() {
            self.by_rank.resize(rank.index() + 1, 0..0);
        }
        self.ranks.insert(rank);
        let earlier = self.by_rank[rank.index()].clone();
        if earlier.is_empty()
            && let Some(at) = self.find_equal(&call, needs)
        {
            self.by_rank[rank.index()] = at..at + 1;
            return;
        }
        let mut start = self.calls.len() as u32;
        if earlier.end == start {
            start = earlier.start;
        } else {
            (self.calls).extend_from_within(earlier.start as usize..earlier.end as usize);
        }
        let first = self.needs.len() as u32;
        self.needs.extend_from_slice(needs);
        self.calls.push((call, first..self.needs.len() as u32));
        self.by_rank[rank.index()] = start..self.calls.len() as u32;
    }

    /// The members of a collective wait for the same, and can share one entry.
    fn find_equal(&self, call: &BlockedCall, needs: &[Need]) -> Option<u32> {
        let is_collective = |need: &Need| matches!(need.kind, NeedKind::Collective { .. });
        needs.first().filter(|need| is_collective(need))?;
        let mut latest = self.calls.iter().enumerate().rev().take(MAX_COMPARED);
        let (at, _) = latest.find(|(_, (known, own))| {
            self.needs[own.start as usize..own.end as usize] == *needs && known == call
        })?;
        Some(at as u32)
    }

    pub fn has(&self, rank: Rank) -> bool {
        (self.by_rank.get(rank.index())).is_some_and(|own| !own.is_empty())
    }

    /// A need that several ranks have may be listed only once.
    pub fn all_needs(&self) -> &[Need<'a>] {
        &self.needs
    }

    pub fn calls_of(&self, rank: Rank) -> impl Iterator<Item = (&BlockedCall<'a>, &[Need<'a>])> {
        let widen = |part: &Range<u32>| part.start as usize..part.end as usize;
        let own = self.by_rank.get(rank.index()).map_or(0..0, widen);
        (self.calls[own].iter()).map(move |(call, needs)| (call, &self.needs[widen(needs)]))
    }

    pub fn needs_of<'b>(
        &'b self,
        ranks: &'b RankSet,
    ) -> impl Iterator<Item = (Rank, &'b BlockedCall<'a>, &'b Need<'a>)> {
        ranks.iter().flat_map(move |rank| {
            let calls = self.calls_of(rank);
            calls.flat_map(move |(call, needs)| needs.iter().map(move |need| (rank, call, need)))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use whyhang_model::CommunicatorId;

    use super::*;
    use crate::waits::graph::{Proof, WaitTarget};

    proptest! {
        #[test]
        fn each_rank_keeps_its_own_calls(ranks in vec(vec((0..2u32, 0..3usize), 0..4), 0..20)) {
            let entry = |&(thread, collective): &(u32, usize)| {
                let call = BlockedCall {
                    thread: Some(thread),
                    call: "MPI_Barrier",
                    any: false,
                    polls: false,
                    has_free_part: false,
                    has_unknown: false,
                };
                let need = Need {
                    kind: NeedKind::Collective { collective },
                    object: CommunicatorId(1),
                    on: WaitTarget::Group(0),
                    proof: Proof::None,
                    site: None,
                    is_vague: false,
                };
                (call, vec![need])
            };
            let mut waiters = Waiters::default();
            for (rank, calls) in (0..).map(Rank).zip(&ranks) {
                calls.iter().map(entry).for_each(|(call, needs)| waiters.add(rank, call, &needs));
            }
            for (rank, calls) in (0..).map(Rank).zip(&ranks) {
                let found = waiters.calls_of(rank).map(|(call, needs)| (*call, needs.to_vec()));
                prop_assert!(found.eq(calls.iter().map(entry)));
                prop_assert_eq!(waiters.has(rank), !calls.is_empty());
            }
        }
    }
}
