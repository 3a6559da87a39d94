//! Waits that may be over already. No cycle passes through them.

use whyhang_model::{Motion, Rank, RankSet, Snapshot, ThreadState};

use super::graph::Model;
use super::graph::Proof;
use super::graph::Target;
use crate::findings::odd_ranks::Job;

/// The ranks whose records may not say what they wait for now.
pub fn records(snapshot: &Snapshot, job: &Job, stopped: &RankSet) -> RankSet {
    let was_compared = snapshot.sampling.samples > 1;
    let changing = (snapshot.records())
        .filter(|(record, _)| !record.complete || (was_compared && record.quiet.is_none()));
    // Whoever has interrupted a whole job at the prompt asks what it waited for at that moment.
    let stopped = Some(stopped).filter(|_| !job.observed.is_subset(&snapshot.held));
    RankSet::union_of(changing.map(|(_, ranks)| ranks).chain(stopped))
}

/// The same for queues. A rank that does not run leaves what is sent to it in the transport.
pub fn queues(job: &Job) -> RankSet {
    job.ranks_with(|thread| {
        let runs = matches!(thread.state, ThreadState::Running | ThreadState::Sleeping);
        !runs || thread.motion == Motion::Progressing
    })
}

/// Operations that have their counterparts, but need both ranks to run MPI.
pub struct Transfers<'a> {
    model: &'a Model<'a>,
    /// They move no data: they are outside MPI, unread or stale.
    idle: RankSet,
    /// These have a transfer with an idle rank.
    held_up: RankSet,
    /// These have a message under way, or a request that is not understood.
    unfinished: RankSet,
}

impl<'a> Transfers<'a> {
    pub fn new(model: &'a Model, job: &Job, size: u32) -> Self {
        let stale = &model.stale;
        let at_work = [
            &(&job.in_mpi - stale),
            &(&model.finalizing - stale),
            &model.waiters.ranks,
            &model.agreeing,
        ];
        let idle = &RankSet::from(0..size) - &RankSet::union_of(at_work);
        let (mut held_up, mut unfinished) = (RankSet::default(), RankSet::default());
        let mut has_idle = vec![None; model.groups.len()];
        for &(rank, with) in &model.transfers {
            let is_held_up = match with {
                Some(Target::Group(index)) => *has_idle[index as usize]
                    .get_or_insert_with(|| !model.groups[index as usize].is_disjoint(&idle)),
                Some(Target::Rank(other)) => idle.contains(other),
                None => false,
            };
            if is_held_up {
                held_up.insert(rank);
            }
            if !matches!(with, Some(Target::Group(_))) {
                unfinished.insert(rank);
            }
        }
        Self {
            model,
            idle,
            held_up,
            unfinished,
        }
    }

    /// Whether a transfer may be all that the rank waits for. What looks like its need may be a
    /// send that was buffered, or a receive that was posted for later.
    pub fn may_explain(&self, rank: Rank) -> bool {
        let calls = || self.model.waiters.calls_of(rank);
        let proofs = || calls().flat_map(|(_, needs)| needs).map(|need| need.proof);
        match self.held_up.contains(rank) {
            true => !proofs().any(|proof| matches!(proof, Proof::Firm(_))),
            false => self.unfinished.contains(rank) && proofs().all(|it| matches!(it, Proof::None)),
        }
    }

    /// The idle ranks with which any of `ranks` has a transfer.
    pub fn idle_partners(&self, ranks: &RankSet) -> RankSet {
        let (mut partners, mut is_added) =
            (RankSet::default(), vec![false; self.model.groups.len()]);
        let own = (self.model.transfers.iter()).filter(|(rank, _)| ranks.contains(*rank));
        for with in own.filter_map(|(_, with)| *with) {
            match with {
                Target::Rank(other) if self.idle.contains(other) => partners.insert(other),
                Target::Group(index) if !std::mem::replace(&mut is_added[index as usize], true) => {
                    partners |= &(&self.model.groups[index as usize] & &self.idle)
                }
                _ => {}
            }
        }
        partners
    }
}
