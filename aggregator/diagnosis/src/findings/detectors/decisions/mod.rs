//! The branch at which the culprits left the path of the other ranks, and the values there.

mod branches;
pub mod skipped_sends;
pub mod stack_paths;
mod values;

use whyhang_model::BranchKind;

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, OddPath};

/// The findings in which the culprits are somewhere else than the others, and should not be.
const PARTED: [FindingKind; 7] = [
    FindingKind::CollectiveMismatch,
    FindingKind::SkippedCollectiveIo,
    FindingKind::CommunicatorCreation,
    FindingKind::EarlyLeaver,
    FindingKind::NoPartner,
    FindingKind::WaitCycle,
    FindingKind::SmallGroup,
];

pub fn explain<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    for finding in findings {
        // A known origin, such as a throw, is what has parted them.
        let is_open = finding.divergence.is_none() && finding.origins.is_empty();
        if is_open && finding.stacks_show_parting && PARTED.contains(&finding.kind) {
            finding.divergence = stack_paths::divergence(context, finding);
        }
        let decisions = &context.snapshot.decisions;
        let Some(decision) = finding.divergence.as_ref().and_then(|it| decisions.get(it)) else {
            continue;
        };
        let mut ranked = branches::likeliest_first(decision, &finding.culprits);
        // The sender is past the loops around its send, whichever branch it took in them.
        if matches!(finding.odd_path, OddPath::Sender | OddPath::Both) {
            ranked.sort_by_key(|branch| branch.kind != BranchKind::Condition);
        }
        finding.values = values::to_show(decision, ranked.first().copied(), &finding.culprits);
        branches::mention(context, &ranked, finding);
    }
}
