//! A job in which every rank is stopped.

use whyhang_model::RankSet;

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, suspects};

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    if !context.suspects().is_suspended {
        return Vec::new();
    }
    let (summary, next_step) = match context.snapshot.held.is_empty() {
        true => (
            "the job is suspended: every rank is stopped by a signal",
            "Resume it (`fg`, `kill -CONT` or `scontrol resume`) to see whether it hangs.",
        ),
        false => (
            "the debugger holds every rank",
            "`continue` shows whether the job hangs.",
        ),
    };
    let nobody = RankSet::default;
    let mut finding = Finding::new(context.job, FindingKind::Suspended, nobody(), nobody());
    (finding.summary, finding.next_step) = (summary.to_owned(), next_step.to_owned());
    vec![finding]
}

/// The job may have been suspended because it hung, so any other finding comes first.
pub fn is_inconclusive(context: &Context, finding: &Finding) -> bool {
    finding.kind == FindingKind::NoOddRank || finding.culprits.is_subset(&suspects::unread(context))
}
