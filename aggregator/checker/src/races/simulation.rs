//! What would follow another match, if each rank went on to make the same calls.
//!
//! Unlike the replay it matches messages anew. It buffers all that it may, so that what gets stuck
//! here would with every library.

use std::collections::BTreeSet;

use super::candidates::Candidate;
use crate::budget::Budget;
use crate::collectives::needed_places;
use crate::job::{Fate, Job, Kind, OpId, Wait};
use crate::replay::Replay;

pub enum Future {
    /// The other match cannot happen.
    Impossible,
    /// With the waits that would never end.
    Hangs(Vec<Wait>),
    /// It would finish, or the calls do not tell.
    Open,
}

struct RankState {
    at: u32,
    posted: OpId,
    receives: Vec<OpId>,
    /// The messages to it that no receive has taken.
    inbox: Vec<OpId>,
}

struct Simulation<'a> {
    replay: &'a Replay<'a>,
    job: &'a Job,
    forced: Candidate,
    pinned: &'a BTreeSet<OpId>,
    budget: &'a Budget,
    ranks: Vec<RankState>,
    is_matched: Vec<bool>,
}

/// The `pinned` wildcards keep their sources. The others do so for as long as that can be.
pub fn run(replay: &Replay, forced: Candidate, pinned: &BTreeSet<OpId>, budget: &Budget) -> Future {
    let job = replay.job;
    if !budget.spend(job.timelines.len() + job.ops.len()) {
        return Future::Open;
    }
    let ranks = job.timelines.iter().map(|timeline| RankState {
        at: timeline.waits.start,
        posted: timeline.ops.start,
        receives: Vec::new(),
        inbox: Vec::new(),
    });
    let (ranks, is_matched) = (ranks.collect(), vec![false; job.ops.len()]);
    let mut simulation = Simulation {
        replay,
        job,
        forced,
        pinned,
        budget,
        ranks,
        is_matched,
    };
    while budget.spend(job.timelines.len()) {
        if job.ranks().filter(|&rank| simulation.advance(rank)).count() > 0 {
            continue;
        }
        if !simulation.is_matched[forced.receive as usize] {
            return if budget.is_spent() {
                Future::Open
            } else {
                Future::Impossible
            };
        }
        if !job.ranks().any(|rank| simulation.match_one(rank, true)) && !budget.is_spent() {
            return simulation.verdict();
        }
    }
    Future::Open
}

impl Simulation<'_> {
    fn wait_of(&self, rank: u32) -> Option<&Wait> {
        let at = self.ranks[rank as usize].at;
        (at < self.job.timeline(rank).waits.end).then(|| self.job.wait(at))
    }

    fn is_complete(&self, id: OpId) -> bool {
        let op = self.job.op(id);
        match (op.kind, op.partner()) {
            _ if op.fate != Fate::Posted => true,
            (Kind::Send, _) => true,
            (Kind::Collective, Some(instance)) => {
                let (calls, places) = (
                    self.replay.collectives.calls(instance),
                    needed_places(self.job, id),
                );
                self.budget.spend(places.len() / 4);
                let mut needed = places.map(|place| calls[place as usize]);
                needed.all(|call| call < self.ranks[self.job.op(call).rank as usize].posted)
            }
            _ => self.is_matched[id as usize],
        }
    }

    /// Whether anything has happened.
    fn advance(&mut self, rank: u32) -> bool {
        let (job, mut has_moved) = (self.job, false);
        loop {
            let state = &mut self.ranks[rank as usize];
            let end = job.posted_at(rank, state.at);
            for id in std::mem::replace(&mut state.posted, end)..end {
                has_moved = true;
                match job.op(id) {
                    op if op.fate != Fate::Posted || op.kind == Kind::Collective => {}
                    op if op.is_send() => self.ranks[op.peer as usize].inbox.push(id),
                    _ => self.ranks[rank as usize].receives.push(id),
                }
            }
            if self
                .wait_of(rank)
                .is_some_and(|wait| self.is_complete(wait.op))
            {
                self.ranks[rank as usize].at += 1;
            } else if !self.match_one(rank, false) {
                return has_moved;
            }
            has_moved = true;
        }
    }

    fn match_one(&mut self, rank: u32, allows_other_source: bool) -> bool {
        let (job, state) = (self.job, &mut self.ranks[rank as usize]);
        for (at, &id) in state.receives.iter().enumerate() {
            let receive = job.op(id);
            let source = match id == self.forced.receive {
                true => Some(job.op(self.forced.other).rank),
                false => {
                    Some(receive.peer).filter(|_| !allows_other_source || self.pinned.contains(&id))
                }
            };
            let fits = |&send: &OpId| {
                receive.fits(job.op(send)) && source.is_none_or(|it| it == job.op(send).rank)
            };
            let found = state.inbox.iter().position(fits);
            if !self.budget.spend(
                1 + found.map_or(state.inbox.len(), |found| {
                    found + at + state.inbox.len() / 64
                }),
            ) {
                return false;
            }
            let Some((place, send)) = found.map(|place| (place, state.inbox[place])) else {
                continue;
            };
            if state.receives[..at]
                .iter()
                .any(|&earlier| job.op(earlier).fits(job.op(send)))
            {
                continue;
            }
            state.receives.remove(at);
            self.is_matched[id as usize] = true;
            if receive.kind == Kind::Receive {
                state.inbox.remove(place);
                self.is_matched[send as usize] = true;
            }
            return true;
        }
        false
    }

    fn verdict(&self) -> Future {
        let stuck = Vec::from_iter(
            self.job
                .ranks()
                .filter_map(|rank| self.wait_of(rank).copied()),
        );
        let may_return = |wait: &Wait| {
            wait.choice == Wait::OPTIONAL
                || self
                    .job
                    .choices_of(wait)
                    .iter()
                    .any(|&op| self.is_complete(op))
        };
        match stuck.is_empty() || stuck.iter().any(may_return) {
            true => Future::Open,
            false => Future::Hangs(stuck),
        }
    }
}
