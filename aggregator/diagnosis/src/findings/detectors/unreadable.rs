//! Ranks that could not be read, and that the others may wait for.

use whyhang_model::GapKind;

use super::odd_ranks;
use super::odd_ranks::Subject;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::wording::english::agree;

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let (&Context { snapshot, job, .. }, suspects) = (context, context.suspects());
    let held = odd_ranks::about(
        context,
        FindingKind::Unreadable,
        &suspects.held_unseen,
        |words, _| {
            let Subject {
                who,
                they_are,
                it,
                meanwhile,
                ..
            } = words;
            (
                format!("{they_are} held and could not be read{meanwhile}"),
                format!("Read in the gaps below what holds {who}. The others may wait for {it}."),
            )
        },
    );
    let ranks = &suspects.unread;
    let unread = odd_ranks::about(context, FindingKind::Unreadable, ranks, |words, _| {
        let Subject {
            who, it, meanwhile, ..
        } = words;
        let has_core = |rank| snapshot.cores.contains_key(&rank);
        let problem = if !ranks.is_disjoint(&job.observed) {
            "could not be read in full"
        } else if snapshot.cores.is_empty() || ranks.iter().any(has_core) {
            "could not be read"
        } else {
            agree(ranks, "has no core", "have no cores")
        };
        let next_step = format!(
            "Read in the gaps below what is missing of {who}. The others may wait for {it}, so the cause may lie there, unseen."
        );
        (format!("{who} {problem}{meanwhile}"), next_step)
    });
    held.into_iter().chain(unread).collect()
}

/// That whyhang itself failed to read a rank is no evidence against the rank. The finding stays,
/// because the cause may still lie there.
pub fn excuse_own_faults(context: &Context, findings: &mut [&mut Finding]) {
    let misread = context.snapshot.with_gap(GapKind::OwnFault);
    for finding in findings
        .iter_mut()
        .filter(|it| it.kind == FindingKind::Unreadable)
    {
        finding.culprits = &finding.culprits - &misread;
        for sites in &mut finding.culprit_sites {
            *sites = sites.of(&finding.culprits);
        }
    }
}
