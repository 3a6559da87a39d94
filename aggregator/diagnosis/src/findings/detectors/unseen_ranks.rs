//! A stalled job of unknown size, which may have ranks that were not seen at all.

use whyhang_model::RankSet;

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe::meanwhile;

pub fn may_hold_the_cause(context: &Context) -> bool {
    context.is_stalled() && !context.snapshot.knows_size()
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let job = context.job;
    if !may_hold_the_cause(context) || job.observed.is_empty() {
        return Vec::new();
    }
    let mut finding = Finding::new(
        job,
        FindingKind::Unreadable,
        RankSet::default(),
        job.observed.clone(),
    );
    let others = meanwhile(&finding.waiting, &finding.waiting_sites);
    finding.summary = format!("the job may have ranks that were not seen{others}");
    finding.next_step =
        "Read in the gaps below which ranks may be missing. The cause may lie there, unseen."
            .to_owned();
    vec![finding]
}
