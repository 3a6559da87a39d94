//! Why ranks have no process that we could read.

use whyhang_model::{Gap, GapKind, RankSet, Snapshot};

use super::locate::Located;
use crate::hosts;
use crate::schedulers::slurm;

pub fn explain(snapshot: &mut Snapshot, located: &mut Located) {
    if located.whole.may_be_larger {
        let gap = Gap::worded(
            GapKind::Size,
            "the launcher does not give the job's size, so there may be more ranks than these",
            "Name all of the job's hosts with --hosts. Under `whyhang run`, the size is known.",
        );
        snapshot.add_gap(gap, &RankSet::from(0..located.whole.size));
    }
    let mut missing = located.whole.missing();
    if missing.is_empty() {
        return;
    }
    place_by_slurm(located);
    let has_table = !located.layout.is_empty()
        && (&missing - &RankSet::union_of(located.layout.values())).is_empty();
    let ranks_on = |host: &String| located.layout.get(host).cloned().unwrap_or_default();

    // Ranks that may be on either kind of host are not held against the silent ones.
    for is_silence in [false, true] {
        let mut troubles = located.troubles.clone();
        troubles.retain(|host, trouble| {
            trouble.is_silence == is_silence
                && !(has_table && (&ranks_on(host) & &missing).is_empty())
        });
        let Some((first, trouble)) = troubles.first_key_value() else {
            continue;
        };
        let placed: Vec<_> = troubles
            .keys()
            .map(|host| &ranks_on(host) & &missing)
            .collect();
        let ranks = match placed.iter().any(RankSet::is_empty) {
            true if is_silence || located.troubles.values().all(|t| !t.is_silence) => {
                missing.clone()
            }
            _ => RankSet::union_of(&placed),
        };
        let names = hosts::short_list(troubles.keys());
        let reason = match troubles.len() {
            1 => trouble.why.clone(),
            _ => format!("{first}: {}", trouble.why),
        };
        let gap = match is_silence {
            true => Gap::worded(
                GapKind::Silent,
                format!("{names} did not answer ({reason})"),
                "Check those hosts. If they are only slow, raise --host-timeout.",
            ),
            false => Gap::worded(
                GapKind::Unobserved,
                format!("no agent could be started on {names} ({reason})"),
                "Give --rsh a command that reaches them without a password.",
            ),
        };
        snapshot.add_gap(gap, &ranks);
        if is_silence && !ranks.is_empty() {
            snapshot
                .silent_hosts
                .extend(troubles.into_keys().zip(placed));
        }
        missing = &missing - &ranks;
    }

    // The search itself may have failed at these ranks.
    let own_fault = (snapshot.gaps.keys()).find(|gap| gap.kind == GapKind::OwnFault);
    if let Some(gap) = own_fault.cloned() {
        return snapshot.add_gap(gap, &missing);
    }
    let gap = match located.knows_hosts || located.whole.started == located.whole.size {
        true => Gap::worded(
            GapKind::Exited,
            "the process has exited",
            "Look for its last words in the job's output.",
        ),
        false => Gap::worded(
            GapKind::Unobserved,
            "no process was found: it runs on another host, or has exited",
            "Name all of the job's hosts with --hosts.",
        ),
    };
    snapshot.add_gap(gap, &missing);
}

fn place_by_slurm(located: &mut Located) {
    let is_unplaced = |host| located.layout.get(host).is_none_or(RankSet::is_empty);
    let step = located
        .step
        .filter(|_| located.troubles.keys().any(is_unplaced));
    let layout = step.and_then(|(job, step)| slurm::layout(job, step));
    // The tasks of an mpirun's step are its daemons.
    let tasks = layout
        .iter()
        .flat_map(|layout| layout.values())
        .map(RankSet::len);
    if tasks.sum::<u64>() == u64::from(located.whole.size) {
        located.layout.extend(layout.into_iter().flatten());
    }
}
