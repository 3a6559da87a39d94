//! The faults that the traces of `whyhang check` show, beside those of a job that hung or crashed.

use whyhang_analysis::stacks::call_paths;
use whyhang_analysis::waits::graph::Sites;
use whyhang_model::RankSet;
use whyhang_model::check::Check;

use crate::findings::causes::evidence;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention, Verdict};

/// Of each sort.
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

/// The finding of a hang or a crash also names the earlier lines at which it may have begun.
pub fn mention<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let (Some(check), Some((first, others))) =
        (&context.snapshot.check, findings.split_first_mut())
    else {
        return;
    };
    if !first.calls.is_empty() || context.verdict == Verdict::Running {
        return;
    }
    let positions = first.culprit_sites.iter().chain([&first.waiting_sites]);
    let sites = (positions.flat_map(|it| it.0.keys())).filter_map(|it| it.site()?.source);
    let mentioned = first
        .origins
        .iter()
        .chain(&first.mentions)
        .map(|it| it.line);
    let mut known = Vec::from_iter(sites.chain(mentioned));
    let involved = RankSet::union_of([&first.culprits, &first.waiting]);
    for mentions in [
        awaited_requests(context, &involved),
        faults(others),
        races(context, check),
    ] {
        let is_new = |it: &Mention<'a>| {
            let is_new = !known.contains(&it.line);
            known.push(it.line);
            is_new
        };
        first
            .mentions
            .extend(mentions.into_iter().filter(is_new).take(MAX_MENTIONS));
    }
}

fn awaited_requests<'a>(context: &Context<'a, '_>, involved: &RankSet) -> Vec<Mention<'a>> {
    let mut sites = Sites::new();
    for (state, ranks) in &context.snapshot.states {
        let Some(record) = state
            .record
            .as_ref()
            .filter(|_| !ranks.is_disjoint(involved))
        else {
            continue;
        };
        for &index in state.calls().flat_map(|call| &call.operations) {
            if let Some(site) = record.operations.get(index as usize).and_then(|it| it.site) {
                *sites.entry(site).or_default() |= &(ranks & involved);
            }
        }
    }
    evidence::mentions(context, &[(&sites, "began the awaited operation")])
}

fn faults<'a>(findings: &[&mut Finding<'a>]) -> Vec<Mention<'a>> {
    let ends = findings.iter().flat_map(|it| it.calls.iter().take(2));
    let ends = ends.filter(|end| end.call_name() != "MPI_Finalize");
    Vec::from_iter(ends.filter_map(|end| {
        let site = end.position.site()?;
        Some(Mention {
            ranks: end.ranks.clone(),
            line: site.source?,
            function: site.function,
            verb: "had a part in an earlier fault, listed below,",
        })
    }))
}

/// This run may be the one with the unlucky match.
fn races<'a>(context: &Context<'a, '_>, check: &Check) -> Vec<Mention<'a>> {
    let receives = check
        .races
        .iter()
        .take(16 * MAX_MENTIONS)
        .map(|race| &race.receive);
    Vec::from_iter(receives.filter_map(|receive| {
        let path = &check.path(receive.path)?.0;
        let position = call_paths::position(&context.snapshot.symbols, path, &receive.call);
        let site = position.site()?;
        Some(Mention {
            ranks: receive.ranks.clone(),
            line: site.source?,
            function: site.function,
            verb: "could have matched another message",
        })
    }))
}
