//! Ranks that disagree about the counts or neighbours of a collective call.
//!
//! Many programs get away with a mismatch. So it is reported only where a rank waits or has failed
//! in that call, or in a later one on the same communicator that lacks nothing else.

use std::collections::BTreeMap;

use whyhang_model::{CommunicatorId, RankSet};

use crate::findings::causes::{Cause, evidence, minority};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention, Verdict};
use whyhang_analysis::waits::counts::{CountComparer, CountMismatch, Disagreement, Pair};
use whyhang_analysis::waits::graph::Sites;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

const MAX_EARLIER_CALLS: usize = 32;
const MAX_SIZES: usize = 3;

/// The ranks in each collective call, by its object and number.
type Calls = BTreeMap<(CommunicatorId, u64), RankSet>;

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let &Context {
        snapshot,
        job,
        waits,
        ..
    } = context;
    if !matches!(context.verdict, Verdict::Deadlock | Verdict::Stalled)
        || snapshot.counts.is_empty()
    {
        return Vec::new();
    }
    let comparer = CountComparer::new(snapshot);
    let calls = awaited_calls(context, &(&waits.from_records - &waits.stale));
    let found = calls.iter().find_map(|(&(object, number), ranks)| {
        let first_difference = waits.mismatches.get(&object).and_then(|it| it.number);
        if first_difference.is_some_and(|first| first <= number) {
            return None;
        }
        let mismatch = match waits.sizes.contains_key(&(object, number)) {
            true => up_to(&comparer, object, number, ranks),
            // A member is missing, which would explain the wait too.
            false => comparer
                .mismatch(object, number, ranks)
                .filter(|it| blocks(it, ranks)),
        };
        Some((mismatch?, number, ranks))
    });
    let Some((mismatch, number, ranks)) = found else {
        return Vec::new();
    };
    let culprits = culprits(&mismatch);
    let (summary, next_step) = (
        describe(context, &mismatch),
        next_step(&mismatch, &culprits),
    );
    let cause = Cause {
        witnesses: RankSet::default(),
        ..Cause::new(FindingKind::CountMismatch, culprits, summary, next_step)
    };
    let mut findings = evidence::findings(context, &[cause], &job.in_mpi);
    for finding in &mut findings {
        finding.origins = origins(context, &mismatch, &finding.culprits);
        finding.evidence.extend(extent(&mismatch));
        finding.consequence = (number != mismatch.number).then(|| {
            let (who, wait) = (english::ranks(ranks), agree(ranks, "waits", "wait"));
            let number = english::number(number);
            format!("That call returned, but its messages may have been mixed up with later ones: {who} {wait} in collective call {number}.")
        });
    }
    findings
}

/// Adds a mismatch to the finding of a rank that has failed in that call.
pub fn explain_failure<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    use FindingKind::{Abort, FatalSignal, MpiError, UncaughtException};
    let mut failures = findings
        .iter_mut()
        .filter(|_| !context.snapshot.counts.is_empty());
    let Some(finding) =
        failures.find(|it| matches!(it.kind, MpiError | FatalSignal | Abort | UncaughtException))
    else {
        return;
    };
    let comparer = CountComparer::new(context.snapshot);
    let within = (awaited_calls(context, &finding.culprits).iter())
        .find_map(|(&(object, number), ranks)| up_to(&comparer, object, number, ranks));
    let after = || {
        latest_calls_after_error(context, &finding.culprits)
            .iter()
            .find_map(|(&(object, number), ranks)| {
                comparer
                    .mismatch(object, number, ranks)
                    .filter(|it| truncates(it, ranks))
            })
    };
    let Some(mismatch) = within.or_else(after) else {
        return;
    };
    let (blamed, words) = (culprits(&mismatch), describe(context, &mismatch));
    let all = RankSet::union_of([&finding.culprits, &blamed]);
    let wider = Finding::new(
        context.job,
        finding.kind,
        all.clone(),
        &finding.waiting - &all,
    );
    (finding.culprit_sites, finding.waiting_sites) = (wider.culprit_sites, wider.waiting_sites);
    (finding.culprits, finding.waiting) = (wider.culprits, wider.waiting);
    finding.summary += &format!("; {words}");
    finding.next_step = next_step(&mismatch, &blamed);
    finding.origins.extend(origins(context, &mismatch, &blamed));
    finding.evidence.extend(extent(&mismatch));
}

fn awaited_calls(context: &Context, among: &RankSet) -> Calls {
    let mut calls = Calls::new();
    for (state, ranks) in &context.snapshot.states {
        let records = state.record.iter();
        for operation in
            records.flat_map(|record| state.calls().flat_map(|it| record.awaited_by(it)))
        {
            if let Some(number) = operation.kind.collective_number() {
                *calls.entry((operation.object, number)).or_default() |= &(ranks & among);
            }
        }
    }
    calls.retain(|_, ranks| !ranks.is_empty());
    calls
}

/// An error that MPI returns, as it does under mpi4py, leaves the record incomplete.
fn latest_calls_after_error(context: &Context, among: &RankSet) -> Calls {
    let mut calls = Calls::new();
    for (record, ranks) in context.snapshot.records().filter(|(it, _)| !it.complete) {
        let ranks = ranks & among;
        for (&object, state) in record.objects.iter().filter(|_| !ranks.is_empty()) {
            *calls.entry((object, state.collectives)).or_default() |= &ranks;
        }
    }
    calls
}

/// In this call, or else in an earlier one that may have left a message behind or taken a later one.
fn up_to<'a>(
    comparer: &CountComparer<'a>,
    object: CommunicatorId,
    number: u64,
    ranks: &RankSet,
) -> Option<CountMismatch<'a>> {
    comparer.mismatch(object, number, ranks).or_else(|| {
        let earlier = comparer
            .changes_before(object, number)
            .take(MAX_EARLIER_CALLS);
        let mut mismatches = earlier.filter_map(|number| comparer.mismatch(object, number, ranks));
        mismatches.find(|it| match &it.disagreement {
            Disagreement::Common(sizes) => sizes.contains_key(&0),
            Disagreement::Pairs(pairs) => pairs.example.is_one_sided(),
        })
    })
}

fn example(mismatch: &CountMismatch) -> Option<Pair> {
    match &mismatch.disagreement {
        Disagreement::Common(_) => None,
        Disagreement::Pairs(pairs) => Some(pairs.example),
    }
}

fn blocks(mismatch: &CountMismatch, ranks: &RankSet) -> bool {
    example(mismatch).is_some_and(|pair| {
        pair.is_one_sided() && (ranks.contains(pair.receiver) || ranks.contains(pair.sender))
    })
}

fn truncates(mismatch: &CountMismatch, ranks: &RankSet) -> bool {
    match &mismatch.disagreement {
        Disagreement::Common(sizes) => {
            (sizes.values().rev().skip(1)).any(|it| !it.is_disjoint(ranks))
        }
        Disagreement::Pairs(pairs) => {
            pairs.example.sent > pairs.example.expected && ranks.contains(pairs.example.receiver)
        }
    }
}

fn culprits(mismatch: &CountMismatch) -> RankSet {
    match &mismatch.disagreement {
        Disagreement::Common(sizes) => minority(sizes.values()),
        Disagreement::Pairs(pairs) => pairs.culprits.clone(),
    }
}

fn describe(context: &Context, mismatch: &CountMismatch) -> String {
    let bytes = |bytes| english::count(bytes, "byte");
    let (facts, differing) = match &mismatch.disagreement {
        Disagreement::Common(sizes) => {
            let mut sides = Vec::from_iter(sizes);
            sides.sort_by_key(|(_, ranks)| ranks.len());
            sides.drain(MAX_SIZES.min(sides.len()) - 1..sides.len() - 1);
            let side = |(&size, ranks)| format!("{} gave {}", english::ranks(ranks), bytes(size));
            (
                Vec::from_iter(sides.into_iter().map(side)).join(" while "),
                "counts",
            )
        }
        Disagreement::Pairs(pairs) => {
            let Pair {
                sender,
                receiver,
                sent,
                expected,
                edges,
            } = pairs.example;
            let expects = format!(
                "rank {receiver} expects {} from rank {sender}",
                bytes(expected)
            );
            let facts = match edges {
                None => format!("{expects}, which sends {}", english::number(sent)),
                Some((0, _)) => format!("{expects}, which has not declared it as a destination"),
                Some((_, 0)) => format!(
                    "rank {sender} sends {} to rank {receiver}, which has not declared it as a source",
                    bytes(sent)
                ),
                Some((out, into)) => format!(
                    "rank {receiver} has declared {} from rank {sender}, which has declared {out}",
                    english::count(into as u64, "edge")
                ),
            };
            (facts, edges.map_or("counts", |_| "neighbours"))
        }
    };
    format!(
        "{facts}: the {differing} of {} differ (collective call {} on {})",
        mismatch.call.name(),
        english::number(mismatch.number),
        context.waits.name(mismatch.object)
    )
}

fn next_step(mismatch: &CountMismatch, culprits: &RankSet) -> String {
    let who = english::ranks(culprits);
    match example(mismatch) {
        Some(Pair {
            sender,
            receiver,
            edges: Some(_),
            ..
        }) => format!(
            "Make the destinations of rank {sender} agree with the sources of rank {receiver}. Both ends must declare an edge, even one whose count is 0."
        ),
        Some(Pair {
            sender, receiver, ..
        }) if culprits.contains(sender) && culprits.contains(receiver) && sender != receiver => {
            format!(
                "Compare the send count and datatype on rank {sender} with the receive count and datatype on rank {receiver}. They must give the same number of bytes."
            )
        }
        Some(_) => format!(
            "Check the counts and datatypes on {who}. Each rank must send just as many bytes as its peer expects."
        ),
        None => format!(
            "Check the count and datatype on {who}. All ranks must give this call the same amount of data."
        ),
    }
}

fn extent(mismatch: &CountMismatch) -> Option<String> {
    match &mismatch.disagreement {
        Disagreement::Pairs(pairs) if pairs.involved.len() > 2 => Some(format!(
            "Other pairs disagree too. Their ends are {}.",
            english::ranks(&pairs.involved)
        )),
        _ => None,
    }
}

fn origins<'a>(
    context: &Context<'a, '_>,
    mismatch: &CountMismatch,
    culprits: &RankSet,
) -> Vec<Mention<'a>> {
    let calls = Sites::from_iter(
        mismatch
            .sites
            .iter()
            .map(|(&site, ranks)| (site, ranks & culprits)),
    );
    let mut declarations = Sites::new();
    let has_wrong_edges = example(mismatch).is_some_and(|pair| pair.edges.is_some());
    for (record, ranks) in context.snapshot.records().filter(|_| has_wrong_edges) {
        let origin = (record.objects.get(&mismatch.object)).and_then(|it| it.origin.as_ref());
        if let Some(site) = origin.and_then(|origin| origin.site) {
            *declarations.entry(site).or_default() |= &(ranks & culprits);
        }
    }
    evidence::mentions(
        context,
        &[
            (&declarations, "declared the neighbours"),
            (&calls, "made that call"),
        ],
    )
}
