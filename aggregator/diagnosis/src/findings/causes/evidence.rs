//! From a cause to a finding: what its ranks wait for, and at which lines.

use std::collections::BTreeMap;

use whyhang_model::{Purpose, Queue, RankSet, Snapshot, Tag};

use super::{Cause, lock_cycles};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Mention};
use whyhang_analysis::messages::fold::FoldItem;
use whyhang_analysis::messages::fold::fold;
use whyhang_analysis::messages::names::own_line;
use whyhang_analysis::messages::words::describe;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::waits::calls;
use whyhang_analysis::waits::graph::CollectiveCall;
use whyhang_analysis::waits::graph::NeedKind;
use whyhang_analysis::waits::graph::Sites;
use whyhang_analysis::waits::graph::WaitGraph;
use whyhang_analysis::wording::english;

const MAX_PATTERNS: usize = 4;
const MAX_MENTIONS: usize = 3;

/// Those of `behind` that are not culprits are shown as waiting.
pub fn findings<'a>(
    context: &Context<'a, '_>,
    causes: &[Cause],
    behind: &RankSet,
) -> Vec<Finding<'a>> {
    let waiting = behind - &RankSet::union_of(causes.iter().map(|cause| &cause.culprits));
    Vec::from_iter(
        causes
            .iter()
            .map(|cause| finding(context, cause, waiting.clone())),
    )
}

fn finding<'a>(context: &Context<'a, '_>, cause: &Cause, waiting: RankSet) -> Finding<'a> {
    let &Context {
        snapshot,
        job,
        waits,
        ..
    } = context;
    let mut finding = Finding::new(job, cause.kind, cause.culprits.clone(), waiting);
    (finding.summary, finding.next_step) = (cause.summary.clone(), cause.next_step.clone());
    if !cause.names_routine {
        finding.summary += &library_calls(&finding).unwrap_or_default();
    }
    // The messages of a pickling collective are mpi4py's own.
    let witnesses = &cause.witnesses - &job.leading.ranks_where(|at| at.pickling.is_some());
    finding.evidence = needs(snapshot, waits, &witnesses);
    finding
        .evidence
        .extend(lock_cycles::evidence(snapshot, &finding.culprits));
    finding.evidence.extend(unseen_root(context, cause.kind));
    finding
        .evidence
        .extend(unseen_messages(waits, cause.kind, &witnesses));
    finding
        .evidence
        .extend(call_within_finalize(snapshot, cause, &finding));

    // A request was posted elsewhere than it is waited for.
    let mut posted = Sites::new();
    for (rank, _, need) in waits.waiters.needs_of(&witnesses) {
        if let Some(&site) = need.site {
            posted.entry(site).or_default().insert(rank);
        }
    }
    let sites = [(&cause.sites.0, cause.sites.1), (&posted, "began it")];
    finding.mentions.extend(mentions(context, &sites));
    finding
}

/// The first few of these lines, each for the ranks that do not stand at it.
pub fn mentions<'a>(
    context: &Context<'a, '_>,
    sites: &[(&Sites, &'static str)],
) -> Vec<Mention<'a>> {
    let mut by_line = BTreeMap::<_, RankSet>::new();
    for &(sites, verb) in sites {
        for (&site, ranks) in sites {
            if let Some((line, function)) = own_line(&context.snapshot.symbols, site) {
                *by_line.entry((line, function, verb)).or_default() |= ranks;
            }
        }
    }
    let all = by_line.into_iter().map(|((line, function, verb), ranks)| {
        let there = (context.job.leading)
            .ranks_where(|position| position.path.iter().any(|frame| frame.source == Some(line)));
        Mention {
            ranks: &ranks - &there,
            line,
            function,
            verb,
        }
    });
    Vec::from_iter(all.filter(|it| !it.ranks.is_empty()).take(MAX_MENTIONS))
}

/// A user of HDF5 or PETSc never wrote the MPI calls, and knows the library's by name.
fn library_calls(finding: &Finding) -> Option<String> {
    let side = |positions: &Positions| {
        let mut entries = positions.0.keys().map(|position| position.library_call());
        let first = entries.next()??;
        let ranks = RankSet::union_of(positions.0.values());
        (entries.all(|entry| entry == Some(first))).then(|| (first.to_owned(), ranks))
    };
    let inside =
        |(call, ranks): (String, RankSet)| format!("{} inside {call}", english::ranks_are(&ranks));
    let text = match [&finding.culprit_sites[0], &finding.waiting_sites].map(side) {
        [Some(one), Some(other)] if one.0 == other.0 => {
            inside((one.0, RankSet::union_of([&one.1, &other.1])))
        }
        [Some(one), Some(other)] => format!("{} and {}", inside(one), inside(other)),
        [one, other] => inside(one.or(other)?),
    };
    Some(format!("; {text}"))
}

/// The summary then names a call that the stacks do not show.
fn call_within_finalize(snapshot: &Snapshot, cause: &Cause, finding: &Finding) -> Option<String> {
    let ranks = finding.culprit_sites[0]
        .ranks_where(|position| position.call().is_some_and(calls::is_finalize));
    // A rank may have got past a rooted call, and come to MPI_Finalize itself.
    let states = snapshot
        .states
        .iter()
        .filter(|(state, _)| state.record.is_some());
    let ahead = states.filter(|(state, _)| state.calls().all(|it| calls::is_finalize(&it.call)));
    let ranks = &ranks - &RankSet::union_of(ahead.map(|(_, ranks)| ranks));
    let is_unnamed = finding.kind == FindingKind::CollectiveMismatch && !cause.names_finalize;
    (is_unnamed && !ranks.is_empty()).then(|| {
        english::sentence(&format!(
            "{} in MPI_Finalize, which made that call for a library: HDF5, for one, closes open files there",
            english::ranks_are(&ranks)
        ))
    })
}

/// Without the recorder, a rank that ran ahead of a rooted call looks like one that skipped it.
fn unseen_root(context: &Context, kind: FindingKind) -> Option<String> {
    let &Context {
        snapshot,
        job,
        waits,
        ..
    } = context;
    let is_unrecorded =
        snapshot.records().next().is_none() || (waits.has_records && !waits.from_queues.is_empty());
    let is_doubtful = matches!(
        kind,
        FindingKind::CollectiveMismatch | FindingKind::EarlyLeaver | FindingKind::NoPartner
    ) && is_unrecorded
        && !waits
            .collectives
            .iter()
            .any(CollectiveCall::differs_in_pending_roots);
    let own = job
        .leading
        .0
        .keys()
        .filter(|at| at.pickling != Some("allreduce"));
    let mut calls = own.filter_map(|position| position.call());
    let rooted = calls.find(|call| calls::is_rooted(call));
    Some(format!(
        "It may instead be that ranks gave {} different roots, which lets some run ahead. `whyhang run` would show that.",
        rooted.filter(|_| is_doubtful)?.name()
    ))
}

/// Arguments show neither a message that has arrived nor a receive that was posted earlier.
fn unseen_messages(waits: &WaitGraph, kind: FindingKind, witnesses: &RankSet) -> Option<String> {
    let unread = witnesses & &waits.from_arguments;
    let mut needs = waits.waiters.needs_of(&unread);
    let has_message = needs.any(|(.., need)| !matches!(need.kind, NeedKind::Collective { .. }));
    (has_message && kind != FindingKind::NearMiss).then(|| {
        format!(
            "Only the arguments of {} are known, so an earlier send or receive may instead have a wrong tag, communicator or peer. `whyhang run` would show that.",
            english::ranks(&unread)
        )
    })
}

fn needs(snapshot: &Snapshot, waits: &WaitGraph, ranks: &RankSet) -> Vec<String> {
    let items = (waits.waiters.needs_of(ranks))
        .filter(|(_, call, need)| !call.is_on_window() && !need.is_vague);
    let items = items.filter_map(|(rank, _, need)| {
        let (queue, purpose, peer, tag, bytes): (_, _, _, Tag, _) = match need.kind {
            NeedKind::Receive { from, tag, probes } => (
                Queue::Receive,
                if probes {
                    Purpose::Probe
                } else {
                    Purpose::PointToPoint
                },
                from,
                tag,
                None,
            ),
            NeedKind::Send { to, tag, bytes, .. } => {
                (Queue::Send, Purpose::PointToPoint, to, tag, bytes)
            }
            NeedKind::Collective { .. } | NeedKind::Lock { .. } | NeedKind::Partition { .. } => {
                return None;
            }
        };
        Some(FoldItem {
            kind: (queue, purpose, waits.name(need.object)),
            rank,
            peer,
            tag,
            bytes,
        })
    });
    let patterns = fold(items, snapshot.size);
    let mut lines: Vec<_> = patterns
        .iter()
        .take(MAX_PATTERNS)
        .map(|pattern| english::sentence(&describe(pattern)))
        .collect();
    if let more @ 1.. = patterns.len().saturating_sub(MAX_PATTERNS) {
        lines.push(format!(
            "… and {}.",
            english::count(more as u64, "more pattern")
        ));
    }
    lines
}
