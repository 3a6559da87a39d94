//! Comparing what each member sends with what each other expects, without visiting all pairs.
//!
//! Each rank has a random weight. A receiver agrees with all senders if the weighted sum of what it
//! expects equals that of what they send it, and likewise for a sender. Both sums take one step for
//! each run.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::FixedState;
use whyhang_model::{Amounts, Communicator, CountRun, Rank, RankSet};

use super::{Pair, Pairs, Rows};

/// So many ranks may each be found to disagree with most others.
const MAX_ODD_RANKS: usize = 4;
/// The example is chosen among the pairs of this many receivers.
const MAX_EXAMPLE_RECEIVERS: usize = 4;

/// Ranks in order, each with its runs.
type Side<'a> = Vec<(Rank, &'a [CountRun])>;

/// An intercommunicator has two of these.
struct Direction<'a> {
    senders: Side<'a>,
    receivers: Side<'a>,
}

pub fn compare(communicator: &Communicator, rows: &Rows, affected: &RankSet) -> Option<Pairs> {
    let side = |group: &RankSet, is_sending: bool| {
        let mut side = Side::new();
        for &(counts, ranks) in rows {
            if let Amounts::Members { sent, expected } = &counts.amounts {
                let runs = if is_sending { sent } else { expected };
                side.extend((ranks & group).iter().map(|rank| (rank, &runs[..])));
            }
        }
        side.sort_by_key(|it| it.0);
        side
    };
    let direction = |from, to| Direction {
        senders: side(from, true),
        receivers: side(to, false),
    };
    let group = &communicator.group;
    let mut directions = match &communicator.remote_group {
        Some(remote) => vec![direction(group, remote), direction(remote, group)],
        None => vec![direction(group, group)],
    };
    let (example, involved) = disagreeing(&directions, affected)?;
    let (mut odd, mut left) = (RankSet::default(), Some((example, involved.clone())));
    for _ in 0..MAX_ODD_RANKS {
        let ends = left
            .iter()
            .flat_map(|(pair, _)| [pair.sender, pair.receiver]);
        let Some(rank) = ends.into_iter().find(|&rank| is_odd(&directions, rank)) else {
            break;
        };
        odd.insert(rank);
        for Direction { senders, receivers } in &mut directions {
            [senders, receivers]
                .into_iter()
                .for_each(|side| side.retain(|it| it.0 != rank));
        }
        left = disagreeing(&directions, affected);
    }
    Some(Pairs {
        example,
        involved,
        culprits: RankSet::union_of(left.iter().map(|it| &it.1).chain([&odd])),
    })
}

/// The most telling pair, and the ends of all pairs.
fn disagreeing(directions: &[Direction], affected: &RankSet) -> Option<(Pair, RankSet)> {
    let (mut examples, mut involved) = (Vec::new(), RankSet::default());
    for direction in directions {
        let receivers = unbalanced(&direction.receivers, &direction.senders);
        if receivers.is_empty() {
            continue;
        }
        let senders = unbalanced(&direction.senders, &direction.receivers);
        let (first, then) = (&receivers & affected, &receivers - affected);
        let pairs = (first.iter().chain(then.iter()).take(MAX_EXAMPLE_RECEIVERS))
            .flat_map(|receiver| senders.iter().map(move |sender| (sender, receiver)))
            .filter_map(|(sender, receiver)| direction.pair(sender, receiver));
        examples.extend(pairs.max_by_key(|pair| pair.weight(affected)));
        involved = RankSet::union_of([&involved, &senders, &receivers]);
    }
    let example = examples.into_iter().max_by_key(|it| it.weight(affected))?;
    Some((example, involved))
}

/// Whether it disagrees with most of its peers, and with more than one.
fn is_odd(directions: &[Direction], rank: Rank) -> bool {
    directions.iter().any(|direction| {
        [true, false].into_iter().any(|sends| {
            let peers = if sends {
                &direction.receivers
            } else {
                &direction.senders
            };
            let others = peers.iter().map(|it| it.0).filter(|&peer| peer != rank);
            let differing = others.clone().filter_map(|peer| match sends {
                true => direction.pair(rank, peer),
                false => direction.pair(peer, rank),
            });
            differing.count() > (others.count() / 2).max(1)
        })
    })
}

impl Direction<'_> {
    /// None if they agree.
    fn pair(&self, sender: Rank, receiver: Rank) -> Option<Pair> {
        let sent = bytes(&self.senders, sender, receiver)?;
        let expected = bytes(&self.receivers, receiver, sender)?;
        (sent != expected).then_some(Pair {
            sender,
            receiver,
            sent,
            expected,
            edges: None,
        })
    }
}

/// What `own` has for `peer`. None if `own` is not on this side.
fn bytes(side: &Side, own: Rank, peer: Rank) -> Option<u64> {
    let (_, runs) = side[side.binary_search_by_key(&own, |it| it.0).ok()?];
    let at = runs.partition_point(|run| run.ends(own).is_some_and(|(_, last)| last < peer));
    let run = runs
        .get(at)
        .filter(|run| run.ends(own).is_some_and(|(first, _)| first <= peer));
    Some(run.map_or(0, |run| run.bytes))
}

/// The ranks of `side` that disagree with one of `peers`.
fn unbalanced(side: &Side, peers: &Side) -> RankSet {
    // The weights of the peers before each, and the steps of the peers' sums along `side`.
    let (mut weights, mut steps) = (vec![0u64], vec![0u64; side.len() + 1]);
    for &(peer, runs) in peers {
        let weight = FixedState::default().hash_one(peer.0) | 1;
        weights.push(weights[weights.len() - 1].wrapping_add(weight));
        for run in runs {
            let (span, amount) = (span(side, run, peer), run.bytes.wrapping_mul(weight));
            steps[span.start] = steps[span.start].wrapping_add(amount);
            steps[span.end] = steps[span.end].wrapping_sub(amount);
        }
    }
    let mut theirs = 0u64;
    let differing = side.iter().zip(steps).filter(|&(&(own, runs), step)| {
        theirs = theirs.wrapping_add(step);
        let amounts = runs.iter().map(|run| {
            let span = span(peers, run, own);
            (weights[span.end].wrapping_sub(weights[span.start])).wrapping_mul(run.bytes)
        });
        amounts.fold(0, u64::wrapping_add) != theirs
    });
    differing.map(|(it, _)| it.0).collect()
}

/// The places in `side` that a run of `own` covers.
fn span(side: &Side, run: &CountRun, own: Rank) -> Range<usize> {
    run.ends(own).map_or(0..0, |(first, last)| {
        side.partition_point(|it| it.0 < first)..side.partition_point(|it| it.0 <= last)
    })
}
