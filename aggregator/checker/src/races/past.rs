//! The wildcard matches that must be as they were for another match to be possible.

use std::collections::BTreeSet;

use super::candidates::Candidate;
use crate::budget::Budget;
use crate::collectives::needed_places;
use crate::job::{Kind, OpId};
use crate::replay::Replay;

pub fn wildcards(
    replay: &Replay,
    Candidate { receive, other }: Candidate,
    budget: &Budget,
) -> Option<BTreeSet<OpId>> {
    let (job, target) = (replay.job, replay.job.op(receive));
    budget
        .spend(job.timelines.len() + job.ops.len() / 64)
        .then_some(())?;
    // The first wait of each rank that is not known to be in the past.
    let mut frontier = Vec::from_iter(job.timelines.iter().map(|it| it.waits.start));
    let mut is_matched = vec![false; job.ops.len()];
    let (mut wildcards, mut posted) = (BTreeSet::new(), vec![receive, other]);
    // An earlier wildcard must not take the other message, nor leave one of that sender's before it.
    let earlier = job.timeline(target.rank).ops.start..receive;
    budget.spend(earlier.len());
    let mut matched = Vec::from_iter(earlier.filter(|&id| {
        let op = job.op(id);
        let Some(send) = op.partner().filter(|_| op.kind == Kind::Receive) else {
            return false;
        };
        let is_ahead = op.peer == job.op(other).rank && send < other && target.fits(job.op(send));
        is_ahead || op.fits(job.op(other))
    }));
    while budget.spend(1) {
        if let Some(id) = matched.pop() {
            if !std::mem::replace(&mut is_matched[id as usize], true) {
                wildcards.extend(job.op(id).any_source.then_some(id));
                posted.extend([id, job.op(id).partner]);
                matched.extend(replay.messages.precedence.before(id));
            }
            continue;
        }
        let Some(id) = posted.pop() else {
            wildcards.remove(&receive);
            return Some(wildcards);
        };
        let rank = job.op(id).rank;
        let at = &mut frontier[rank as usize];
        while job.posted_at(rank, *at) <= id {
            let awaited = job.wait(*at).op;
            *at += 1;
            match (job.op(awaited).kind, job.op(awaited).partner()) {
                (Kind::Send, _) | (_, None) => {}
                (Kind::SynchronousSend, Some(partner)) => matched.push(partner),
                (Kind::Receive | Kind::Probe, _) => matched.push(awaited),
                (Kind::Collective, Some(instance)) => {
                    let places = needed_places(job, awaited);
                    budget.spend(places.len()).then_some(())?;
                    let calls = replay.collectives.calls(instance);
                    posted.extend(&calls[places.start as usize..places.end as usize]);
                }
            }
        }
    }
    None
}
