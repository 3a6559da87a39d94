//! From the roots of the waits to a list of causes.

use std::collections::BTreeMap;

use whyhang_model::{RankSet, Snapshot};

use super::Kind;
use super::causes::{Cause, Causes};
use super::odd_ranks::Job;
use super::uncompared;
use crate::waits::cycles;
use crate::waits::graph::Model;
use crate::waits::transfers::Transfers;
use crate::wording::english;

/// The causes that the waits lead to, proven ones first, and the other ranks at which they end.
/// Those are none if no waits are known.
pub fn find(
    snapshot: &Snapshot,
    (model, job): (&Model, &Job),
    stuck: &RankSet,
    locked: Option<Cause>,
) -> (Vec<Cause>, Option<RankSet>) {
    let (mut roots, transfers) = (
        cycles::find(model, stuck),
        Transfers::new(model, job, snapshot.size),
    );
    let mut in_transit = RankSet::default();
    roots.knots.retain(|knot| {
        let doubtful = (knot.iter()).filter(|&it| !stuck.contains(it) && transfers.may_explain(it));
        let doubtful = RankSet::from_iter(doubtful);
        in_transit |= &doubtful;
        doubtful.is_empty()
    });
    roots.ends |= &in_transit;
    let leavers = &roots.ends & &model.finalizing;
    // A wildcard receive names all who are done, though one who is not may still serve it.
    let blames_leavers =
        !leavers.is_empty() && (roots.ends == leavers || !(stuck - &model.finalizing).is_empty());
    roots.ends |= &transfers.idle_partners(&RankSet::union_of([&in_transit, &model.agreeing]));

    let namer = Causes::new(snapshot, model, &job.leading);
    let all = locked
        .into_iter()
        .chain(roots.knots.iter().map(|knot| namer.of_knot(knot)))
        .chain(blames_leavers.then(|| namer.of_leavers(&leavers)));
    let mut causes = one_of_each_kind(all, stuck);
    if causes.iter().all(|it| it.kind != Kind::CollectiveMismatch) {
        causes.extend(namer.of_history().or_else(|| namer.of_sizes()));
    }

    let ends = (!model.waiters.ranks.is_empty()).then(|| &roots.ends - &leavers);
    let suspects = match &ends {
        Some(ends) => ends.clone(),
        None => RankSet::union_of([&job.observed, &roots.ends]),
    };
    let at_rest = RankSet::union_of([&model.agreeing, &(&model.finalizing - &model.stale)]);
    if causes.is_empty() && suspects.is_subset(&at_rest) && !model.agreeing.is_empty() {
        causes.push(uncompared::cause(
            job,
            model.agreeing.clone(),
            &model.uncompared,
        ));
    }
    (causes, ends)
}

/// Thousands of pairs may each have the same fault.
fn one_of_each_kind(all: impl Iterator<Item = Cause>, stuck: &RankSet) -> Vec<Cause> {
    let mut by_kind = BTreeMap::<Kind, (usize, u64, Cause)>::new();
    for (order, cause) in all.enumerate() {
        match by_kind.get_mut(&cause.kind) {
            Some((_, others, first)) => {
                *others += 1;
                first.culprits |= &cause.culprits;
                first.witnesses |= &cause.witnesses;
            }
            None => drop(by_kind.insert(cause.kind, (order, 0, cause))),
        }
    }
    let mut causes: Vec<_> = by_kind.into_values().collect();
    causes.sort_by_key(|(order, _, cause)| ((&cause.culprits & stuck).is_empty(), *order));
    let causes = causes.into_iter().map(|(_, others, mut cause)| {
        if others > 0 {
            cause.summary += &format!(
                "; likewise in {} of ranks",
                english::count(others, "other group")
            );
        }
        cause
    });
    causes.collect()
}
