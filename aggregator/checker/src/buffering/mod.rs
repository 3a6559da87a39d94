//! Finds the cycles in which the replay gets stuck, and releases each so that it goes on.

mod escapes;

use whyhang_model::check::FaultKind;
use whyhang_model::gap::CheckReason;

use self::escapes::Escapes;
use crate::job::{Job, Kind, NONE, OpId, Wait};
use crate::replay::{Block, Replay};
use crate::results::{Class, End, Occurrence, Results};

/// A rank waits for an operation that another has not posted.
#[derive(Clone, Copy)]
struct Edge<'a> {
    rank: u32,
    wait: &'a Wait,
    awaited: OpId,
    /// A library may let the call return all the same.
    is_optional: bool,
}

/// Runs the replay to its end.
pub fn report(replay: &mut Replay, results: &mut Results) {
    let job = replay.job;
    let mut escapes = Escapes::new(job);
    // A walk along the waits. What leads up to a cycle is kept for the next one.
    let (mut path, mut places) = (Vec::<Edge>::new(), vec![NONE; job.timelines.len()]);
    replay.run();
    for start in job.ranks() {
        while replay.wait_of(start).is_some() {
            if !replay.budget.spend(1) {
                let rest = job.ranks().filter(|&rank| replay.wait_of(rank).is_some());
                return rest.for_each(|rank| results.gap(CheckReason::SearchLimit, rank));
            }
            let rank = path.last().map_or(start, |edge| job.op(edge.awaited).rank);
            let mut length = path.len();
            if places[rank as usize] != NONE {
                length = places[rank as usize] as usize;
                resolve(replay, &mut escapes, &path[length..], results);
            } else if let Some(edge) = edge_of(replay, rank) {
                places[rank as usize] = path.len() as u32;
                path.push(edge);
                continue;
            } else if let Some(last) = path.last() {
                length -= 1;
                match last.is_optional {
                    true => replay.release(last.rank),
                    false => replay.stop(last.rank),
                }
            }
            replay.run();
            while let Some(last) = path.last().copied()
                && (path.len() > length || replay.is_posted(last.awaited))
            {
                places[last.rank as usize] = NONE;
                path.pop();
            }
        }
    }
}

fn edge_of<'a>(replay: &mut Replay<'a>, rank: u32) -> Option<Edge<'a>> {
    let wait = replay.wait_of(rank)?;
    let (awaited, is_optional) = match replay.block(wait.op)? {
        Block::Needs(op) => (op, false),
        Block::Synchronizes(op) => (op, true),
        Block::Unknown => return None,
    };
    Some(Edge {
        rank,
        wait,
        awaited,
        is_optional,
    })
}

fn resolve<'a>(
    replay: &mut Replay<'a>,
    escapes: &mut Escapes<'a>,
    cycle: &[Edge],
    results: &mut Results,
) {
    let job = replay.job;
    let is_send = |edge: &Edge| job.op(edge.wait.op).kind == Kind::Send;
    let optional = || {
        cycle
            .iter()
            .enumerate()
            .filter(|(_, edge)| edge.is_optional)
    };
    // A test is the least likely to be part of a later, true cycle.
    let first =
        optional().min_by_key(|(_, it)| (it.wait.choice == Wait::NEEDED, !is_send(it), it.rank));
    let Some((at, first)) = first else {
        // No run can have made these matches.
        return cycle.iter().for_each(|edge| replay.stop(edge.rank));
    };
    let awaited = cycle.iter().map(|edge| (edge.rank, edge.awaited));
    if escapes.can_go_on(replay, awaited) {
        return replay.release(first.rank);
    }
    add_fault(job, &[&cycle[at..], &cycle[..at]].concat(), results);
    for (_, edge) in optional().filter(|(_, edge)| is_send(edge) == is_send(first)) {
        replay.release(edge.rank);
    }
}

fn add_fault(job: &Job, cycle: &[Edge], results: &mut Results) {
    let waits = cycle.iter().map(|it| End {
        site: it.wait.site,
        ..End::of(job, it.wait.op)
    });
    let ends = Vec::from_iter(
        (cycle.iter().map(|edge| End::of(job, edge.wait.op)))
            .chain(waits)
            .chain(cycle.iter().map(|edge| End::of(job, edge.awaited))),
    );
    let first = job.op(cycle[0].wait.op);
    results.add_folded(
        job,
        Occurrence::new(Class::Buffering, &ends, first.comm),
        |sites| {
            let is_in_cycle =
                |site: &&u32| ends[..cycle.len()].iter().any(|end| end.site == **site);
            let cycle = sites.iter().take_while(is_in_cycle).count() as u32;
            match first.kind {
                Kind::Collective => FaultKind::UnsynchronizedCollective { cycle },
                _ => FaultKind::BufferedSend { cycle },
            }
        },
    );
}
