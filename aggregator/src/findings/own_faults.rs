//! Where whyhang itself has failed to read a rank, that is no evidence against the rank.

use whyhang_model::{GapKind, Snapshot};

use super::{Finding, Kind};

/// The finding stays: the cause may lie with such a rank, so it clears nobody either.
pub fn acquit(snapshot: &Snapshot, findings: &mut [Finding]) {
    let misread = snapshot.with_gap(GapKind::OwnFault);
    for finding in findings.iter_mut().filter(|it| it.kind == Kind::Unreadable) {
        finding.culprits = &finding.culprits - &misread;
        for sites in &mut finding.culprit_sites {
            *sites = sites.of(&finding.culprits);
        }
    }
}
