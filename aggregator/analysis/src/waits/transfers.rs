//! Transfers that are under way. A wait that one of them explains may be over already, so no cycle
//! passes through it.

use whyhang_model::{Rank, RankSet};

use super::graph::{Proof, WaitGraph, WaitTarget};
use crate::stacks::job_threads::JobThreads;

/// Operations that have their counterparts, but need both ranks to run MPI.
pub struct Transfers<'a> {
    waits: &'a WaitGraph<'a>,
    /// They move no data: they are outside MPI, unread or stale.
    idle: RankSet,
    /// These have a transfer with an idle rank.
    held_up: RankSet,
    /// These have a message under way, or a request that is not understood.
    unfinished: RankSet,
}

impl<'a> Transfers<'a> {
    pub fn new(waits: &'a WaitGraph, job: &JobThreads, size: u32) -> Self {
        let stale = &waits.stale;
        let at_work = [
            &(&job.in_mpi - stale),
            &(&waits.finalizing - stale),
            &waits.waiters.ranks,
            &waits.agreeing,
        ];
        let idle = &RankSet::from(0..size) - &RankSet::union_of(at_work);
        let (mut held_up, mut unfinished) = (RankSet::default(), RankSet::default());
        let mut has_idle = vec![None; waits.groups.len()];
        for &(rank, with) in &waits.transfers {
            let is_held_up = match with {
                Some(WaitTarget::Group(index)) => *has_idle[index as usize]
                    .get_or_insert_with(|| !waits.groups[index as usize].is_disjoint(&idle)),
                Some(WaitTarget::Rank(other)) => idle.contains(other),
                None => false,
            };
            if is_held_up {
                held_up.insert(rank);
            }
            if !matches!(with, Some(WaitTarget::Group(_))) {
                unfinished.insert(rank);
            }
        }
        Self {
            waits,
            idle,
            held_up,
            unfinished,
        }
    }

    /// Whether a transfer may be all that the rank waits for. What looks like its need may be a
    /// send that was buffered, or a receive that was posted for later.
    pub fn may_explain(&self, rank: Rank) -> bool {
        let calls = || self.waits.waiters.calls_of(rank);
        let proofs = || calls().flat_map(|(_, needs)| needs).map(|need| need.proof);
        match self.held_up.contains(rank) {
            true => !proofs().any(|proof| matches!(proof, Proof::Guaranteed(_))),
            false => self.unfinished.contains(rank) && proofs().all(|it| matches!(it, Proof::None)),
        }
    }

    /// The idle ranks with which any of `ranks` has a transfer.
    pub fn idle_partners(&self, ranks: &RankSet) -> RankSet {
        let (mut partners, mut is_added) =
            (RankSet::default(), vec![false; self.waits.groups.len()]);
        let own = (self.waits.transfers.iter()).filter(|(rank, _)| ranks.contains(*rank));
        for with in own.filter_map(|(_, with)| *with) {
            match with {
                WaitTarget::Rank(other) if self.idle.contains(other) => partners.insert(other),
                WaitTarget::Group(index)
                    if !std::mem::replace(&mut is_added[index as usize], true) =>
                {
                    partners |= &(&self.waits.groups[index as usize] & &self.idle)
                }
                _ => {}
            }
        }
        partners
    }
}
