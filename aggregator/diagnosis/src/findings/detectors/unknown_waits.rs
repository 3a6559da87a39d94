//! Keeps a guess from stacks off the ranks that are known to wait for others.

use whyhang_model::{GapKind, MpiCall, RankSet, Snapshot};

use super::odd_ranks;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe::activities;
use whyhang_analysis::stacks::describe::common_site;
use whyhang_analysis::stacks::describe::meanwhile;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::waits::calls;
use whyhang_analysis::waits::calls::CollectiveKind;
use whyhang_analysis::waits::graph::WaitGraph;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::ranks_are;

pub fn narrow_guess<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let &Context {
        snapshot,
        job,
        waits,
        ..
    } = context;
    let is_guess = |kind| matches!(kind, FindingKind::SmallGroup | FindingKind::NoOddRank);
    let Some(guess) = findings.iter_mut().find(|it| is_guess(it.kind)) else {
        return;
    };
    // The sender of messages that may not fit is as suspect as their receiver.
    if guess.kind == FindingKind::NoOddRank && !waits.unsure.is_empty() {
        return;
    }
    let unexplained = match &context.causes().sinks {
        Some(sinks) => sinks & &job.observed,
        None if waits.has_records => &job.observed - &waits.finalizing,
        None => awaiting_messages(job, waits).unwrap_or_else(|| job.observed.clone()),
    };
    let stopped = &job.stopped;
    if unexplained == job.observed || !(&unexplained - stopped).is_subset(&job.in_mpi) {
        return;
    }
    let unknown = Some(&unexplained - &waits.agreeing).filter(|ranks| !ranks.is_empty());
    let misread = snapshot.with_gap(GapKind::OwnFault);
    let unknown = &unknown.unwrap_or(unexplained) - &RankSet::union_of([stopped, &misread]);
    let few = &guess.culprits & &unknown;
    if guess.kind == FindingKind::SmallGroup && !few.is_empty() {
        **guess = Finding::new(
            job,
            FindingKind::SmallGroup,
            few.clone(),
            &job.observed - &few,
        );
        odd_ranks::add_words(context, guess, odd_ranks::small_group_words);
    } else if !unknown.is_empty() {
        **guess = finding(snapshot, job, waits, unknown);
    }
}

/// The ranks that wait for messages, if all others are in calls that wait for every rank.
fn awaiting_messages(job: &JobThreads, waits: &WaitGraph) -> Option<RankSet> {
    // Inside a library, a message may be a part of the collective that the others are in.
    let awaiting = job.leading.ranks_where(|at| {
        let is_own = at.pickling.is_none() && at.library_entries().next().is_none();
        at.polls() || (is_own && at.call().is_some_and(is_point_to_point))
    });
    let collecting = (job.leading)
        .ranks_where(|position| position.call().and_then(CollectiveKind::of).is_some());
    let all = RankSet::union_of([&awaiting, &collecting, &waits.finalizing]);
    (!awaiting.is_empty() && all == job.observed).then_some(awaiting)
}

fn is_point_to_point(call: &MpiCall) -> bool {
    let name = call.name().to_ascii_lowercase();
    (["mpi_wait", "send", "recv", "probe"].iter()).any(|part| name.contains(part))
}

fn finding<'a>(
    snapshot: &Snapshot,
    job: &JobThreads<'a>,
    waits: &WaitGraph,
    unknown: RankSet,
) -> Finding<'a> {
    let waiting = &job.observed - &unknown;
    let mut finding = Finding::new(job, FindingKind::UnknownWait, unknown, waiting);
    let (culprits, own) = (&finding.culprits, &finding.culprit_sites[0]);
    finding.summary = format!(
        "{} {}{}, for a reason that is not known,{}",
        ranks_are(culprits),
        activities(own),
        common_site(own),
        meanwhile(&finding.waiting, &finding.waiting_sites),
    );
    let (mut unfollowed, mut incomplete) = (RankSet::default(), RankSet::default());
    for (state, ranks) in &snapshot.states {
        if state.record.as_ref().is_some_and(|record| !record.complete) {
            incomplete |= &(ranks & culprits);
        } else if (state.calls()).any(|it| {
            it.has_unknown && ![calls::FINALIZE, calls::FINALIZE_SESSION].contains(&it.call.name())
        }) {
            unfollowed |= &(ranks & culprits);
        }
    }
    let reasons = [
        (
            unfollowed,
            "the recorder does not follow the request or its communicator. It may be a one-sided, file or generalized request, or an MPI_Isendrecv with a wildcard",
        ),
        (
            incomplete,
            "the record has missed calls, as it does after an MPI error",
        ),
    ];
    let reasons = reasons.into_iter().filter(|(ranks, _)| !ranks.is_empty());
    finding.evidence = Vec::from_iter(
        reasons.map(|(ranks, why)| format!("In {}, {why}.", english::ranks(&ranks))),
    );
    finding.next_step = format!(
        "Find the counterparts of these calls of {}. Any rank may have left one out, also one that now waits.{}",
        english::ranks(culprits),
        match waits.has_records {
            true => "",
            false => " `whyhang run` shows what calls wait for.",
        }
    );
    finding
}
