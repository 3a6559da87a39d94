//! What the stacks of a training job show by themselves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::position::{Activity, Position};
use whyhang_analysis::stacks::torch::DATA_FOLDER;
use whyhang_analysis::wording::english::{self, agree};
use whyhang_model::RankSet;

use super::blame::{self, Blame};
use super::words::{self, SAME_ORDER};
use crate::findings::context::Context;
use crate::findings::detectors::odd_ranks;
use crate::findings::{Finding, FindingKind};

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let job = context.job;
    let is_leaving = |at: &Position| at.torch_call().is_some_and(|it| it.ends_group());
    let waiting = &job.in_collective - &job.leading.ranks_where(is_leaving);
    if job.in_mpi != job.in_collective || !explained(context).is_empty() {
        return Vec::new();
    }
    if waiting.is_empty() {
        return away(context, &job.leading.ranks_where(loads_data), &waiting);
    }
    // The logs have shown these not to wait for a rank that was read.
    let is_known = |ranks: &RankSet| ranks.is_subset(&context.groups.waiting());
    match &(&job.observed - &waiting) - &context.suspects().unread {
        _ if is_known(&waiting) && !awaits_any_rank(context) => Vec::new(),
        outside if outside.is_empty() => Vec::from_iter(mismatch(context)),
        outside => away(context, &outside, &waiting),
    }
}

fn awaits_any_rank(context: &Context) -> bool {
    let mut transfers = context
        .snapshot
        .collectives
        .logs
        .keys()
        .flat_map(|log| &log.transfers);
    transfers.any(|transfer| transfer.peer.is_none())
}

/// The ranks for which other detectors have a better explanation than their line.
pub fn explained(context: &Context) -> RankSet {
    let suspects = context.suspects();
    RankSet::union_of([
        &context.job.stopped,
        &suspects.exited,
        &suspects.in_kernel,
        &suspects.held_unseen,
    ])
}

fn loads_data(position: &Position) -> bool {
    let mut sources = position.path.iter().filter_map(|frame| frame.source);
    sources.any(|source| source.path.contains(DATA_FOLDER))
}

/// A finding for each kind of thing that `ranks` do while the others wait for them.
pub fn away<'a>(context: &Context<'a, '_>, ranks: &RankSet, waiting: &RankSet) -> Vec<Finding<'a>> {
    let mut kinds = BTreeMap::<_, RankSet>::new();
    for (position, ranks) in &context.job.leading.of(ranks).0 {
        let kind = match position.torch_call() {
            Some(call) if call.ends_group() => FindingKind::EarlyLeaver,
            Some(_) => FindingKind::CollectiveMismatch,
            None if position.is_in_mpi() => FindingKind::CollectiveMismatch,
            None if loads_data(position) => FindingKind::DataLoader,
            None if position.activity == Activity::JoinsThreads => FindingKind::EarlyLeaver,
            None => FindingKind::OutsideMpi,
        };
        *kinds.entry(kind).or_default() |= ranks;
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|(kind, ranks)| (*kind != FindingKind::DataLoader, ranks.len()));
    let findings = kinds.into_iter().map(|(kind, culprits)| {
        let mut finding = Finding::new(context.job, kind, culprits, waiting.clone());
        add_words(context, &mut finding);
        finding
    });
    findings.collect()
}

fn add_words(context: &Context, finding: &mut Finding) {
    let seen = &finding.waiting & &context.job.observed;
    let meanwhile = match seen.is_empty() {
        true => String::new(),
        false => format!(" while {}", words::standing(&seen, &finding.waiting_sites)),
    };
    let (culprits, own) = (&finding.culprits, &finding.culprit_sites[0]);
    let (who, standing) = (english::ranks(culprits), words::standing(culprits, own));
    let is = |activity: Activity| own.0.keys().any(|at| at.activity == activity);
    (finding.summary, finding.next_step) = match finding.kind {
        FindingKind::DataLoader if is(Activity::AwaitsBatch) => (
            standing + &meanwhile,
            format!(
                "Look at the workers of {who}: `pgrep -P PID` lists them, and `whyhang attach --pids WORKER` shows the line of one. A slow dataset looks like this too."
            ),
        ),
        FindingKind::DataLoader => (
            format!(
                "{} loading data{}{meanwhile}",
                english::ranks_are(culprits),
                describe::common_site(own)
            ),
            format!("Find out what keeps {who} there. A slow dataset looks like this too."),
        ),
        FindingKind::EarlyLeaver => (
            standing + &meanwhile,
            format!(
                "Check whether {who} {} fewer batches than the others. DistributedSampler gives all as many, and DDP's join() allows for a difference.",
                agree(culprits, "has", "have")
            ),
        ),
        FindingKind::CollectiveMismatch => (
            standing + &meanwhile,
            format!("Find where the path of {who} left the others'. {SAME_ORDER}"),
        ),
        _ => {
            let next_step = match is(Activity::Computing) {
                true => format!(
                    "Attach again later to see whether {who} {} on. That may be slow work and no hang.",
                    agree(culprits, "moves", "move")
                ),
                false => format!(
                    "Find out what keeps {who} there. The others wait for {}.",
                    agree(culprits, "it", "them")
                ),
            };
            return odd_ranks::add_words(context, finding, |words, _| {
                let (who, line) = (&words.they_are, &words.line);
                (
                    format!("{who} in no collective{line}{meanwhile}"),
                    next_step,
                )
            });
        }
    };
}

/// All ranks are in calls, and nothing says on which groups.
fn mismatch<'a>(context: &Context<'a, '_>) -> Option<Finding<'a>> {
    let job = context.job;
    let mut sides = BTreeMap::<_, blame::Side>::new();
    for (position, ranks) in &job.leading.0 {
        let call = position.torch_call().filter(|it| it.is_collective())?;
        let new = || (RankSet::default(), position.path.clone());
        sides.entry(call.operation).or_insert_with(new).0 |= ranks;
    }
    let mut sides = Vec::from_iter(sides.into_values());
    sides.sort_by_key(|side| Reverse(side.0.len()));
    let Blame { culprits, caveat } = blame::choose(context, sides.get(1).and(Some(&sides[..]))?);
    let odd = sides.iter().find(|side| side.0.is_subset(&culprits))?;
    let usual = sides.iter().find(|side| side.0 != odd.0)?;
    let waiting = &job.observed - &culprits;
    let mut finding = Finding::new(job, FindingKind::CollectiveMismatch, culprits, waiting);
    let standing = |side: &blame::Side| words::standing(&side.0, &job.leading.of(&side.0));
    finding.summary = format!("{} while {}", standing(odd), standing(usual));
    finding.evidence =
        vec!["Only the stacks show this, so the calls may be on different groups.".to_owned()];
    finding.evidence.extend(caveat.map(str::to_owned));
    let who = english::ranks(&finding.culprits);
    finding.next_step = format!("Find where the path of {who} left the others'. {SAME_ORDER}");
    Some(finding)
}
