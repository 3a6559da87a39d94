//! The calls that lack something, in flat tables, since every rank of a job may be in one.

use std::ops::Range;

use whyhang_model::{Rank, RankSet};

use super::graph::{BlockedCall, Need};

#[derive(Default)]
pub struct Waiters<'a> {
    pub ranks: RankSet,
    /// Each rank's part of `calls`.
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
        let (own, at) = (&mut self.by_rank[rank.index()], self.calls.len() as u32);
        *own = if own.end == at { own.start } else { at }..at + 1;
        let first = self.needs.len() as u32;
        self.needs.extend_from_slice(needs);
        self.calls.push((call, first..self.needs.len() as u32));
        self.ranks.insert(rank);
    }

    pub fn has(&self, rank: Rank) -> bool {
        (self.by_rank.get(rank.index())).is_some_and(|own| !own.is_empty())
    }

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
