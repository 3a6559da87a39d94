//! Faults in the collectives of PyTorch and NCCL.
//!
//! The flight recorder and NCCL's counts say who has begun which call. Without them, the stacks
//! must do.

mod absences;
mod blame;
mod conflicts;
mod exceptions;
mod member_faults;
mod stacks;
mod words;

use crate::findings::context::Context;
use crate::findings::{Finding, Verdict};

const MAX_FINDINGS: usize = 3;

type Source = for<'a> fn(&Context<'a, '_>) -> Vec<Finding<'a>>;

/// What a later one finds only follows from what an earlier one does.
const SOURCES: [Source; 6] = [
    conflicts::in_logs,
    conflicts::in_counts,
    member_faults::find,
    absences::find,
    stacks::find,
    absences::in_dumps,
];

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    if !matches!(context.verdict, Verdict::Stalled | Verdict::Deadlock) {
        return Vec::new();
    }
    let mut found = SOURCES.iter().map(|find| find(context));
    let mut findings = found.find(|all| !all.is_empty()).unwrap_or_default();
    findings.truncate(MAX_FINDINGS);
    for finding in &mut findings {
        exceptions::lead_with(context, finding);
    }
    findings
}
