//! Wildcard receives and probes that could have matched another sender, and the orders that make
//! them do so.

mod candidates;
mod clocks;
mod past;
mod simulation;

use std::cmp::Reverse;

use whyhang_model::Rank;
use whyhang_model::check::{CheckedCall, ForcedMatch, Race};

use self::candidates::{Candidate, Group};
use self::simulation::Future;
use crate::budget::Budget;
use crate::job::{Job, Kind, OpId, Wait};
use crate::replay::Replay;
use crate::results::{End, Results};

/// For working out match orders, and again for simulating them.
const MAX_STEPS: u64 = 30_000_000;
const MAX_TRIALS: usize = 64;
/// An order travels in an environment variable. A longer one loses its earliest matches.
const MAX_ORDER: usize = 2000;
const MAX_STUCK: usize = 8;

#[derive(Default)]
pub struct Races {
    /// One for each three calls.
    pub folded: Vec<Race>,
    pub trials: Vec<Race>,
}

/// `replay` has run.
pub fn find(replay: &Replay, results: &mut Results) -> Races {
    let job = replay.job;
    if replay.order.is_none() {
        return Races::default();
    }
    let found = candidates::find(replay, results);
    let groups = Vec::from_iter(found.groups.values());
    // Each kind of race gets its turn before any gets a second.
    let mut turns = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        for kept in group.kept.values() {
            let mut kept = Vec::from_iter(kept.iter().copied());
            // The message that came latest changes most.
            kept.sort_by_key(|it| Reverse(job.op(it.other).partner - it.receive));
            turns.extend(
                kept.into_iter()
                    .enumerate()
                    .map(|(turn, it)| (turn, index, it)),
            );
        }
    }
    turns.sort_by_key(|it| it.0);

    let is_whole = job
        .ranks()
        .all(|rank| replay.is_through(rank) && job.timeline(rank).has_ended);
    let [for_orders, for_futures] = [MAX_STEPS; 2].map(Budget::new);
    let mut all = Vec::new();
    for (_, group, candidate) in turns {
        let pinned = past::wildcards(replay, candidate, &for_orders);
        let future = match pinned.as_ref().filter(|_| is_whole) {
            Some(pinned) => simulation::run(replay, candidate, pinned, &for_futures),
            None => Future::Open,
        };
        let stuck = match future {
            Future::Impossible => continue,
            Future::Hangs(waits) => describe_stuck(job, waits),
            Future::Open => Vec::new(),
        };
        let earlier = pinned
            .into_iter()
            .flatten()
            .filter(|&op| !found.is_sure[op as usize]);
        let Candidate { receive, other } = candidate;
        let [matched, other, receive] =
            [job.op(receive).partner, other, receive].map(|op| End::of(job, op).describe(job));
        let order = order(job, candidate, earlier);
        all.push((
            group,
            Race {
                receive,
                matched,
                other,
                stuck,
                order,
                count: 1,
            },
        ));
    }
    all.sort_by_key(|(_, race)| (!race.would_hang(), race.order.is_empty()));

    let (mut races, mut is_listed) = (Races::default(), vec![false; groups.len()]);
    for (group, race) in all {
        if !std::mem::replace(&mut is_listed[group], true) {
            races.folded.push(fold(race.clone(), groups[group]));
        }
        races
            .trials
            .extend((!race.order.is_empty() && races.trials.len() < MAX_TRIALS).then_some(race));
    }
    races
}

fn fold(mut race: Race, group: &Group) -> Race {
    [race.receive.ranks, race.matched.ranks, race.other.ranks] = group.ranks.clone();
    Race {
        count: group.count,
        ..race
    }
}

/// Empty if the recorder cannot force the receive, which is then a persistent one.
fn order(job: &Job, forced: Candidate, earlier: impl Iterator<Item = OpId>) -> Vec<ForcedMatch> {
    let entry = |op: OpId, source: u32| {
        Some(ForcedMatch {
            rank: Rank(job.op(op).rank),
            ordinal: job.ordinal(op)?,
            source: Rank(source),
        })
    };
    let Some(last) = entry(forced.receive, job.op(forced.other).rank) else {
        return Vec::new();
    };
    let mut order = Vec::from_iter(earlier.filter_map(|op| entry(op, job.op(op).peer)));
    order.sort_unstable_by_key(|it| (it.ordinal, it.rank));
    let mut order = order.split_off(order.len().saturating_sub(MAX_ORDER - 1));
    order.push(last);
    order
}

/// A collective that waits for a stuck receive only follows from it, so receives come first.
fn describe_stuck(job: &Job, mut waits: Vec<Wait>) -> Vec<CheckedCall> {
    waits.sort_by_key(|wait| job.op(wait.op).kind == Kind::Collective);
    let mut calls = Vec::<(u32, CheckedCall)>::new();
    for end in waits.iter().map(|wait| End::of(job, wait.op)) {
        match calls.iter().position(|it| it.0 == end.site) {
            Some(at) => calls[at].1.ranks.insert(Rank(end.rank)),
            None => calls.extend((calls.len() < MAX_STUCK).then(|| (end.site, end.describe(job)))),
        }
    }
    calls.into_iter().map(|it| it.1).collect()
}
