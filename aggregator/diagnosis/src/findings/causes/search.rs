//! From the cycles and sinks of the wait-for graph to a list of causes.

use std::collections::BTreeMap;

use whyhang_model::{RankSet, Snapshot};

use super::{Cause, CauseFinder, held_locks, lock_cycles, matched_calls};
use crate::findings::FindingKind;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::waits::cycles;
use whyhang_analysis::waits::graph::WaitGraph;
use whyhang_analysis::waits::transfers::Transfers;
use whyhang_analysis::wording::english;

#[derive(Default)]
pub struct WaitCauses {
    /// The proven ones first.
    pub causes: Vec<Cause>,
    /// The other ranks at which the waits end. None if no waits are known.
    pub sinks: Option<RankSet>,
}

impl WaitCauses {
    /// Only those that hold whatever the other ranks do.
    pub fn within_ranks(waits: &WaitGraph) -> Self {
        Self {
            causes: Vec::from_iter(lock_cycles::cause(waits)),
            sinks: None,
        }
    }

    pub fn find(snapshot: &Snapshot, job: &JobThreads, waits: &WaitGraph) -> Self {
        let (mut found, stuck) = (cycles::find(waits), &waits.stuck);
        let transfers = Transfers::new(waits, job, snapshot.size);
        let mut in_transit = RankSet::default();
        found.cycles.retain(|cycle| {
            let doubtful =
                (cycle.iter()).filter(|&it| !stuck.contains(it) && transfers.may_explain(it));
            let doubtful = RankSet::from_iter(doubtful);
            in_transit |= &doubtful;
            doubtful.is_empty()
        });
        found.sinks |= &in_transit;
        let leavers = &found.sinks & &waits.finalizing;
        // A wildcard receive names all who are done, though one who is not may still serve it.
        let blames_leavers = !leavers.is_empty()
            && (found.sinks == leavers || !(stuck - &waits.finalizing).is_empty());
        found.sinks |= &transfers.idle_partners(&RankSet::union_of([&in_transit, &waits.agreeing]));

        let finder = CauseFinder::new(waits, &job.leading);
        let all = lock_cycles::cause(waits)
            .into_iter()
            .chain(found.cycles.iter().map(|cycle| finder.of_cycle(cycle)))
            .chain(blames_leavers.then(|| finder.of_leavers(&leavers)));
        let mut causes = one_of_each_kind(all, stuck);
        if causes
            .iter()
            .all(|it| it.kind != FindingKind::CollectiveMismatch)
        {
            causes.extend(finder.of_history().or_else(|| finder.of_sizes()));
        }

        if causes.is_empty() {
            causes.extend(held_locks::cause(snapshot, job, waits));
        }

        let sinks = (!waits.waiters.ranks.is_empty()).then(|| &found.sinks - &leavers);
        let suspects = match &sinks {
            Some(sinks) => sinks.clone(),
            None => RankSet::union_of([&job.observed, &found.sinks]),
        };
        let at_rest = RankSet::union_of([&waits.agreeing, &(&waits.finalizing - &waits.stale)]);
        if causes.is_empty() && suspects.is_subset(&at_rest) && !waits.agreeing.is_empty() {
            causes.push(matched_calls::cause(
                job,
                waits.agreeing.clone(),
                &waits.uncompared,
            ));
        }
        Self { causes, sinks }
    }
}

/// Thousands of pairs may each have the same fault.
fn one_of_each_kind(all: impl Iterator<Item = Cause>, stuck: &RankSet) -> Vec<Cause> {
    let mut by_kind = BTreeMap::<FindingKind, (usize, u64, Cause)>::new();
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
