//! Whether a stall may be no more than a long step.

use whyhang_model::{GapKind, RankSet, Snapshot};

use super::{Diagnosis, FindingKind, Verdict};

/// The ranks that are at work in a stalled job, and that the others may wait for.
pub fn awaited_workers(snapshot: &Snapshot, diagnosis: &Diagnosis) -> RankSet {
    if diagnosis.verdict != Verdict::Stalled || !snapshot.silent_hosts.is_empty() {
        return RankSet::default();
    }
    let working = &diagnosis.moving - &snapshot.with_gap(GapKind::Exited);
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
