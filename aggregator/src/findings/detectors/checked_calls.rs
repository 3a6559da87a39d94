//! The faults that the traces of `whyhang check` show, beside those of a job that hung or crashed.

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    context.checked_faults.take()
}

/// It says only that the job has failed, and a fault in the traces may say why.
pub fn is_vaguer(_context: &Context, finding: &Finding) -> bool {
    finding.kind.is_guess() || finding.kind == FindingKind::FailedJob
}

/// Whether `earlier` has told of the same fault, at the same lines.
pub fn is_repeat(earlier: &Finding, checked: &Finding) -> bool {
    let positions = earlier.culprit_sites.iter().chain([&earlier.waiting_sites]);
    let sites = positions
        .flat_map(|it| it.0.keys())
        .filter_map(|it| it.site()?.source);
    let lines = Vec::from_iter(
        sites.chain(
            earlier
                .origins
                .iter()
                .chain(&earlier.mentions)
                .map(|it| it.line),
        ),
    );
    let mut own = checked.calls.iter().map(|it| it.position.site()?.source);
    earlier.kind == checked.kind && own.all(|line| line.is_some_and(|it| lines.contains(&it)))
}
