//! Why ranks have no process that we could read.

use whyhang_model::gap::{FailedHosts, HostReason};
use whyhang_model::{Gap, GapKind, RankSet, Snapshot};
use whyhang_target::process::refusal;

use super::LocatedJob;
use whyhang_cluster::schedulers;

pub fn add_gaps(snapshot: &mut Snapshot, located: &mut LocatedJob) {
    if located.whole.may_be_larger {
        let gap = Gap::new(GapKind::Size, HostReason::UnknownSize);
        snapshot.add_gap(gap, &RankSet::from(0..located.whole.size));
    }
    let mut missing = located.whole.missing();
    if missing.is_empty() {
        return;
    }
    place_by_scheduler(located);
    let has_table = !located.layout.is_empty()
        && (&missing - &RankSet::union_of(located.layout.values())).is_empty();
    let ranks_on = |host: &String| located.layout.get(host).cloned().unwrap_or_default();

    // Ranks that may be on either kind of host are not held against the silent ones.
    for is_silence in [false, true] {
        let mut failures = located.failures.clone();
        failures.retain(|host, failure| {
            failure.is_silence == is_silence
                && !(has_table && (&ranks_on(host) & &missing).is_empty())
        });
        let Some(hosts) = FailedHosts::new(failures.iter().map(|(host, it)| (host, &it.cause)))
        else {
            continue;
        };
        let placed: Vec<_> = failures
            .keys()
            .map(|host| &ranks_on(host) & &missing)
            .collect();
        let ranks = match placed.iter().any(RankSet::is_empty) {
            true if is_silence || located.failures.values().all(|it| !it.is_silence) => {
                missing.clone()
            }
            _ => RankSet::union_of(&placed),
        };
        let gap = match is_silence {
            true => Gap::new(GapKind::Silent, HostReason::NoAnswer(hosts)),
            false => Gap::new(GapKind::Unobserved, HostReason::NoAgent(hosts)),
        };
        snapshot.add_gap(gap, &ranks);
        if is_silence && !ranks.is_empty() {
            snapshot
                .silent_hosts
                .extend(failures.into_keys().zip(placed));
        }
        missing = &missing - &ranks;
    }

    // The search itself may have failed at these ranks.
    let own_fault = (snapshot.gaps.keys()).find(|gap| gap.kind == GapKind::OwnFault);
    if let Some(gap) = own_fault.cloned() {
        return snapshot.add_gap(gap, &missing);
    }
    let gap = match located.knows_hosts || located.whole.started == located.whole.size {
        true => refusal::exited(),
        false => Gap::new(GapKind::Unobserved, HostReason::NoProcessFound),
    };
    snapshot.add_gap(gap, &missing);
}

/// Learns which ranks the failed hosts have.
fn place_by_scheduler(located: &mut LocatedJob) {
    let is_unplaced = |host| located.layout.get(host).is_none_or(RankSet::is_empty);
    let step = located
        .step
        .as_ref()
        .filter(|_| located.failures.keys().any(is_unplaced));
    let layout = step.and_then(schedulers::step_tasks);
    // The tasks of an mpirun's step are its daemons.
    let tasks = layout
        .iter()
        .flat_map(|layout| layout.values())
        .map(RankSet::len);
    if tasks.sum::<u64>() == u64::from(located.whole.size) {
        located.layout.extend(layout.into_iter().flatten());
    }
}
