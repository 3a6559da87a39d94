//! Whether a stall may be no more than a long step.

use std::time::Duration;

use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::training::is_training_job;
use whyhang_model::{GapKind, RankSet, Snapshot};

use super::{Diagnosis, FindingKind, Verdict};

/// A training job that has begun a collective within this time may only be between two steps.
const LONG_STEP: Duration = Duration::from_secs(10);

/// The ranks that are at work in a stalled job, and that the others may wait for.
pub fn awaited_workers(snapshot: &Snapshot, diagnosis: &Diagnosis) -> RankSet {
    if diagnosis.verdict != Verdict::Stalled || !snapshot.silent_hosts.is_empty() {
        return RankSet::default();
    }
    let mut working = diagnosis.moving.clone();
    // Its ranks sleep while their GPUs and their data loaders work.
    if is_training_job(snapshot) && snapshot.standstill.is_none_or(|it| it < LONG_STEP) {
        working |= &Positions::leading(snapshot).ranks_where(|at| at.torch_call().is_none());
    }
    let working = &working - &snapshot.with_gap(GapKind::Exited);
    let findings = || diagnosis.findings.iter();
    match findings()
        .all(|finding| finding.kind.is_guess() || finding.kind == FindingKind::Unreadable)
    {
        true => working,
        false => &working & &RankSet::union_of(findings().map(|finding| &finding.culprits)),
    }
}

/// Whether the whole job has ended while it was sampled, so that no rank waits any longer.
pub fn has_ended(snapshot: &Snapshot) -> bool {
    (snapshot.observed()).is_subset(&snapshot.with_gap(GapKind::Exited))
}
