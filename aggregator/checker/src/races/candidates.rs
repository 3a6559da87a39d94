//! Finds the other messages that each wildcard could have matched, and keeps a few of each kind.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};
use whyhang_model::gap::CheckReason;
use whyhang_model::{Rank, RankSet};

use super::clocks;
use crate::budget::Budget;
use crate::job::{Job, Op, OpId, SiteId, UNCERTAIN};
use crate::messages::Cursor;
use crate::replay::Replay;
use crate::results::Results;

const MAX_STEPS: u64 = 200_000_000;
const MAX_GROUPS: usize = 200;
/// So many of a call's first and last receives are tried with every sender, and the others until one
/// fits. Loops go wrong at their ends.
const THOROUGH: u32 = 64;
const FIRST_KEPT: usize = 8;
const LAST_KEPT: usize = 4;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub receive: OpId,
    pub other: OpId,
}

/// The races between the same three calls.
#[derive(Default)]
pub struct Group {
    /// Of the receive, the matched send and the other send.
    pub ranks: [RankSet; 3],
    /// How many receives or probes could have matched otherwise.
    pub count: u64,
    last: Option<OpId>,
    /// By the call that took the other message in this run.
    pub kept: BTreeMap<Option<SiteId>, VecDeque<Candidate>>,
}

pub struct Candidates {
    pub groups: BTreeMap<[SiteId; 3], Group>,
    /// The wildcards that had no choice.
    pub is_sure: Vec<bool>,
}

pub fn find(replay: &Replay, results: &mut Results) -> Candidates {
    let (job, budget) = (replay.job, Budget::new(MAX_STEPS));
    let mut found = Candidates {
        groups: BTreeMap::new(),
        is_sure: vec![false; job.ops.len()],
    };
    // Ranks mostly run the same code, so those with a call of their own come first.
    let mut sites = HashSet::default();
    let (first, rest): (Vec<_>, Vec<_>) = job.ranks().partition(|&rank| {
        wildcards(replay, rank)
            .filter(|&op| sites.insert(job.op(op).site))
            .count()
            > 0
    });
    for rank in first.into_iter().chain(rest) {
        if found.search(replay, rank, &budget).is_none() {
            results.gap(CheckReason::RaceLimit, rank);
        }
    }
    found
}

fn wildcards<'a>(replay: &'a Replay, rank: u32) -> impl Iterator<Item = OpId> + 'a {
    replay.posted(rank).filter(move |&id| {
        let op = replay.job.op(id);
        // Threads may number their wildcards differently in each run.
        let is_ordered = replay.job.timeline(rank).horizon.is_none();
        is_ordered && op.any_source && op.partner().is_some() && op.wait < replay.position(rank)
    })
}

/// For each operation of the rank, the first wait that shows it matched: its own, or that of a
/// receive which it would have robbed.
fn deadlines(replay: &Replay, rank: u32) -> Vec<u32> {
    let ops = replay.job.timeline(rank).ops.clone();
    let mut all = Vec::from_iter(ops.clone().map(|op| replay.job.op(op).wait));
    let at = |op: OpId| (op - ops.start) as usize;
    for op in ops.clone().rev() {
        for &earlier in replay.messages.precedence.before(op) {
            all[at(earlier)] = all[at(earlier)].min(all[at(op)]);
        }
    }
    all
}

impl Candidates {
    fn search(&mut self, replay: &Replay, rank: u32, budget: &Budget) -> Option<()> {
        let (job, channels) = (replay.job, &replay.messages.channels);
        let mut turns = HashMap::<SiteId, [u32; 2]>::default();
        wildcards(replay, rank).for_each(|op| turns.entry(job.op(op).site).or_default()[1] += 1);
        let (mut cursors, mut times, mut has_room) = (HashMap::default(), None, true);
        for receive in wildcards(replay, rank) {
            let op = job.op(receive);
            let [turn, all] = turns.entry(op.site).or_default();
            let is_thorough = *turn < THOROUGH || *all - *turn <= THOROUGH;
            *turn += 1;
            let (senders, cursors) = cursors.entry(op.comm).or_insert_with(|| {
                let senders = channels.senders(rank, op.comm);
                (
                    senders,
                    Vec::from_iter(senders.iter().map(|it| Cursor::new(channels.sends_of(it)))),
                )
            });
            let (start, mut is_sure) = (*turn as usize % senders.len(), true);
            for at in (start..senders.len())
                .chain(0..start)
                .filter(|&at| senders[at].source != op.peer)
            {
                budget.spend(1).then_some(())?;
                let is_taken = |send: &Op| send.partner < receive;
                let other = cursors[at].first(&job.ops, op.wanted_tag(), is_taken);
                let Some(other) = other.filter(|&it| job.op(it).partner != UNCERTAIN) else {
                    continue;
                };
                let (seen, deadlines) = match &mut times {
                    Some(times) => times,
                    none => {
                        none.insert((clocks::of(replay, rank, budget)?, deadlines(replay, rank)))
                    }
                };
                let deadline = deadlines[(receive - job.timeline(rank).ops.start) as usize];
                if replay.is_posted(other) && seen[other as usize] <= deadline {
                    is_sure = false;
                    has_room &= self.add(job, Candidate { receive, other });
                    if !is_thorough {
                        break;
                    }
                }
            }
            self.is_sure[receive as usize] = is_sure;
        }
        has_room.then_some(())
    }

    fn add(&mut self, job: &Job, candidate: Candidate) -> bool {
        let Candidate { receive, other } = candidate;
        let ops = [receive, job.op(receive).partner, other].map(|op| job.op(op));
        let key = ops.map(|op| op.site);
        if self.groups.len() == MAX_GROUPS && !self.groups.contains_key(&key) {
            return false;
        }
        let group = self.groups.entry(key).or_default();
        (group.ranks.iter_mut().zip(ops)).for_each(|(ranks, op)| ranks.insert(Rank(op.rank)));
        group.count += u64::from(group.last.replace(receive) != Some(receive));
        let taker = job.op(other).partner().map(|op| job.op(op).site);
        if group.kept.len() < FIRST_KEPT || group.kept.contains_key(&taker) {
            let kept = group.kept.entry(taker).or_default();
            if kept.len() == FIRST_KEPT + LAST_KEPT {
                kept.remove(FIRST_KEPT);
            }
            kept.push_back(candidate);
        }
        true
    }
}
