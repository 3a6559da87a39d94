//! Ranks that have not begun a call for which others wait.

use whyhang_analysis::training::{self, AwaitedCall, GroupWait};
use whyhang_analysis::wording::english;
use whyhang_model::RankSet;

use super::blame::{self, Blame};
use super::words::{self, SAME_ORDER, ranks_have};
use super::{conflicts, stacks};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let (job, groups) = (context.job, &context.groups);
    let (absent, waiting) = (groups.absent(), groups.waiting());
    // A rank may have begun a call without waiting for it.
    let blocked = RankSet::union_of([&job.in_collective, &context.waits.on_gpu]);
    let sinks = [&absent - &waiting, &(&absent & &job.observed) - &blocked];
    let Some(sinks) = sinks.into_iter().find(|ranks| !ranks.is_empty()) else {
        return Vec::from_iter(cycle(context, &absent));
    };
    let (waiting, sinks) = (&waiting - &sinks, &sinks - &stacks::explained(context));
    let mut findings = stacks::away(context, &(&sinks & &job.observed), &waiting);
    let unseen = &sinks - &job.observed;
    if let Some(wait) = waits_for(context, &unseen).next() {
        let mut finding = Finding::new(job, FindingKind::NoPartner, unseen.clone(), waiting);
        let begun = words::begun(context.snapshot, wait);
        finding.summary = format!("{begun}, and {} not", ranks_have(&unseen));
        let who = english::ranks(&unseen);
        finding.next_step = format!(
            "Find out what {who} did instead, from the job's output or with `whyhang attach`."
        );
        findings.push(finding);
    }
    for finding in &mut findings {
        add_evidence(context, finding);
    }
    findings
}

fn waits_for<'c, 'a>(
    context: &'c Context<'a, '_>,
    ranks: &'c RankSet,
) -> impl Iterator<Item = &'c GroupWait<'a>> {
    (context.groups.waits.iter()).filter(move |wait| !wait.absent.is_disjoint(ranks))
}

fn add_evidence<'a>(context: &Context<'a, '_>, finding: &mut Finding<'a>) {
    let (snapshot, culprits) = (context.snapshot, finding.culprits.clone());
    let waits = Vec::from_iter(waits_for(context, &culprits).take(super::MAX_FINDINGS));
    (finding.evidence).extend(waits.iter().map(|wait| words::unfinished(snapshot, wait)));
    let logged = waits.iter().find_map(|wait| match wait.call {
        AwaitedCall::Logged { number, call, log } => Some((wait, number, call, log)),
        _ => None,
    });
    let Some((wait, number, call, usual)) = logged else {
        return;
    };
    let mut logs = snapshot.collectives.logs.iter();
    let odd = logs.find(|(log, ranks)| log.group == usual.group && !ranks.is_disjoint(&culprits));
    // The table shows the line of a call in which ranks stand.
    let mut sites = finding
        .waiting_sites
        .0
        .keys()
        .filter_map(|at| at.site()?.source);
    let begun = words::mention(snapshot, &wait.waiting, &call.path, "began the call");
    (finding.mentions).extend(begun.filter(|it| !sites.any(|line| line == it.line)));
    let Some((odd, _)) = odd else {
        return;
    };
    if !conflicts::trace_back(context, finding, [odd, usual], number)
        && finding.culprit_sites[0].0.is_empty()
        && let Some(last) = odd.call(odd.length())
    {
        let verb = "last called a collective";
        (finding.origins).extend(words::mention(snapshot, &culprits, &last.path, verb));
    }
}

/// Every rank that others wait for waits itself, in another group or for a message.
fn cycle<'a>(context: &Context<'a, '_>, absent: &RankSet) -> Option<Finding<'a>> {
    let (snapshot, job) = (context.snapshot, context.job);
    let waits =
        Vec::from_iter(waits_for(context, absent).filter(|it| !it.waiting.is_disjoint(absent)));
    let is_unknown = |wait: &GroupWait| !wait.unknown.is_empty();
    // Without this, the waits may end at a call that has all of its members.
    let awaiting = RankSet::union_of(waits.iter().map(|wait| &wait.waiting));
    if absent.is_empty()
        || !absent.is_subset(&awaiting)
        || context.groups.waits.iter().any(is_unknown)
    {
        return None;
    }
    let Blame { culprits, caveat } = match absent.is_subset(&job.observed) {
        true => blame::choose(context, &blame::by_position(&job.leading.of(absent))),
        false => Blame {
            culprits: RankSet::default(),
            caveat: None,
        },
    };
    let culprits = if culprits.is_empty() {
        absent.clone()
    } else {
        culprits
    };
    let own = waits.iter().find(|it| !it.waiting.is_disjoint(&culprits))?;
    let other = waits
        .iter()
        .find(|it| !it.absent.is_disjoint(&(&own.waiting & &culprits)))?;
    let waiting = &context.groups.waiting() - &culprits;
    let mut finding = Finding::new(job, FindingKind::WaitCycle, culprits, waiting);
    let side = |ranks: RankSet, wait| match ranks.is_subset(&job.in_collective) {
        true => words::standing(&ranks, &job.leading.of(&ranks)),
        false => words::begun(snapshot, wait),
    };
    finding.summary = format!(
        "{} while {}, and each waits for the other",
        side(&own.waiting & &finding.culprits, *own),
        side(other.waiting.clone(), *other)
    );
    let shown = waits.iter().take(super::MAX_FINDINGS);
    (finding.evidence).extend(shown.map(|wait| words::unfinished(snapshot, wait)));
    finding.evidence.extend(caveat.map(str::to_owned));
    finding.next_step = format!(
        "Compare the calls of {} with the others'. {SAME_ORDER} Ranks that share several groups must use them in one order.",
        english::ranks(&finding.culprits)
    );
    Some(finding)
}

/// For dumps that show no difference.
pub fn in_dumps<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let (snapshot, waits) = (context.snapshot, &context.groups.waits);
    if !training::is_of_dumps(snapshot) {
        return Vec::new();
    }
    let new = |kind, culprits: &RankSet| {
        Finding::new(
            context.job,
            kind,
            culprits.clone(),
            context.groups.waiting(),
        )
    };
    let finding = match waits.iter().find(|wait| !wait.unknown.is_empty()) {
        Some(wait) => Finding {
            summary: format!(
                "{}, and {} left no dump that can be read",
                words::begun(snapshot, wait),
                ranks_have(&wait.unknown)
            ),
            next_step: format!(
                "Look in the job's output for the last words of {}.",
                english::ranks(&wait.unknown)
            ),
            ..new(FindingKind::Unreadable, &wait.unknown)
        },
        None => Finding {
            summary: match waits.first() {
                Some(wait) => format!(
                    "no rank stands out: {}, which has not finished",
                    words::begun(snapshot, wait)
                ),
                None => "no rank stands out: the dumps agree, and every call in them has finished"
                    .to_owned(),
            },
            next_step: "Check the network and the devices, or attach to the job while it hangs."
                .to_owned(),
            ..new(FindingKind::NoOddRank, &RankSet::default())
        },
    };
    vec![finding]
}
