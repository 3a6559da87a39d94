//! Finds the faults that the traces of a job's MPI calls show. It reads no file and no clock.
//!
//! Time and memory are linear in the number of calls, of which it reads [`MAX_CALLS`]. Each search
//! that could cost more has a budget, and leaves a gap when that is spent.

mod budget;
mod buffering;
mod collectives;
mod communicators;
mod job;
mod load;
mod messages;
mod races;
mod replay;
mod results;
mod signatures;
mod table;
mod unstarted;

use std::collections::BTreeMap;

use whyhang_model::check::{Check, ForcedMatch, PathId, Race};
use whyhang_model::gap::CheckReason;
use whyhang_model::{Rank, RankSet};

use self::collectives::Collectives;
use self::job::{Job, NONE, OpId};
use self::load::Loaded;
pub use self::load::MAX_CALLS;
use self::replay::Replay;
use self::results::Results;

/// The traces of one run.
#[derive(Clone, Copy)]
pub struct Traces<'a> {
    /// The size of `MPI_COMM_WORLD`.
    pub size: u32,
    /// In any order. A rank that is not here gets a gap.
    pub ranks: &'a [(Rank, &'a [u8])],
    /// Makes the id that a call path has in a rank's trace one that is equal on all ranks.
    pub path: &'a dyn Fn(Rank, u32) -> PathId,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The caller fills its `paths`.
    pub check: Check,
    /// The single races that another run can try, those that would hang first.
    pub trials: Vec<Race>,
    pub gaps: BTreeMap<CheckReason, RankSet>,
}

pub fn check(traces: Traces) -> Outcome {
    let mut results = Results::default();
    let Loaded {
        mut job,
        calls,
        ranks,
        ..
    } = load::load(traces.size, traces.ranks, traces.path, &mut results);
    let messages = messages::pair(&mut job);
    let collectives = Collectives::new(&mut job, &mut results);
    messages::report(&job, &mut results);
    unstarted::report(&job, &mut results);
    let mut replay = Replay::new(&job, &messages, &collectives);
    buffering::report(&mut replay, &mut results);
    let faults = results.take_faults();
    if faults.is_empty() && results.gaps.is_empty() {
        let stopped = job.ranks().filter(|&rank| !replay.is_through(rank));
        stopped.for_each(|rank| results.gap(CheckReason::NotReplayed, rank));
    }
    let races = races::find(&replay, &mut results);
    let check = Check {
        ranks: ranks.into_iter().collect(),
        calls,
        faults,
        races: races.folded,
        leftovers: results.take_leftovers(),
        ..Check::default()
    };
    Outcome {
        check,
        trials: races.trials,
        gaps: results.gaps,
    }
}

/// Whether every match of `order` has happened in this run, and could have without force.
///
/// The recorder forces a match by naming the source. That receive may then wait for ever, or let a
/// message pass that a wildcard would have taken, and neither says anything about the program.
pub fn has_followed(traces: Traces, order: &[ForcedMatch]) -> bool {
    let mut results = Results::default();
    let Loaded {
        mut job,
        has_refused_order,
        ..
    } = load::load(traces.size, traces.ranks, traces.path, &mut results);
    let forced: Option<Vec<_>> = order
        .iter()
        .map(|forced| name_source(&mut job, forced))
        .collect();
    let Some(forced) = forced.filter(|_| !has_refused_order) else {
        return false;
    };
    let messages = messages::pair(&mut job);
    // A message that has passed a forced receive is legal only if it could have come later.
    if job.has_hidden_order && forced.iter().any(|&op| is_passed(&job, op)) {
        return false;
    }
    let collectives = Collectives::new(&mut job, &mut results);
    let mut replay = Replay::new(&job, &messages, &collectives);
    buffering::report(&mut replay, &mut results);
    forced
        .into_iter()
        .all(|op| job.op(op).partner().is_some() && replay.missing_for(op).is_none())
}

/// Whether a later receive or probe, posted while this one was pending, got a message that fits it.
fn is_passed(job: &Job, id: OpId) -> bool {
    let op = job.op(id);
    let later = (id + 1..job.posted_at(op.rank, op.wait)).map(|later| job.op(later));
    let mut sends = later
        .filter(|it| it.is_receive_or_probe())
        .filter_map(|it| it.partner());
    sends.any(|send| job.op(send).rank != op.peer && op.fits(job.op(send)))
}

/// A receive has no status if the job hung in the wait for it and some other request.
fn name_source(job: &mut Job, forced: &ForcedMatch) -> Option<OpId> {
    let ops = &job.timelines.get(forced.rank.index())?.ops;
    let at = |op| job.ordinals.partition_point(|it| it.0 < op);
    let own = &job.ordinals[at(ops.start)..at(ops.end)];
    let id = own[own.binary_search_by_key(&forced.ordinal, |it| it.1).ok()?].0;
    let op = &mut job.ops[id as usize];
    if op.peer == NONE && forced.source.index() < job.timelines.len() {
        op.peer = forced.source.0;
    }
    (op.peer == forced.source.0).then_some(id)
}
