//! The faults that the traces of `whyhang check` show, beside those of a job that hung or crashed.

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention};

const MAX_MENTIONS: usize = 4;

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

/// A hang or a crash may have begun at a fault that the traces show, so its finding names those lines.
pub fn mention<'a>(_context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let Some((first, others)) = findings
        .split_first_mut()
        .filter(|it| it.0.calls.is_empty())
    else {
        return;
    };
    let ends = others.iter().flat_map(|it| it.calls.iter().take(2));
    let ends = ends.filter(|end| end.call_name() != "MPI_Finalize");
    for (end, site) in ends
        .filter_map(|end| Some((end, end.position.site()?)))
        .take(MAX_MENTIONS)
    {
        let is_new = |line: &_| {
            !first
                .origins
                .iter()
                .chain(&first.mentions)
                .any(|it| it.line == *line)
        };
        if let Some(line) = site.source.filter(is_new) {
            first.mentions.push(Mention {
                ranks: end.ranks.clone(),
                line,
                function: site.function,
                verb: "had a part in an earlier fault, listed below,",
            });
        }
    }
}
