//! Keeping a guess from stacks off the ranks that are known to wait for others.

use whyhang_model::{GapKind, MpiCall, RankSet, Snapshot, ThreadState};

use super::odd_ranks::Job;
use super::uncompared::Uncompared;
use super::{Finding, Kind};
use crate::stacks::describe::activities;
use crate::stacks::describe::common_site;
use crate::stacks::describe::meanwhile;
use crate::waits::graph::Model;
use crate::wording::english;
use crate::wording::english::ranks_are;

/// `ends` are the ranks at which the known waits end, if any are known.
pub fn narrow<'a>(
    snapshot: &Snapshot,
    job: &Job<'a>,
    (model, ends): (&Model, Option<&RankSet>),
    findings: &mut [Finding<'a>],
) {
    let is_guess =
        |finding: &&mut Finding| matches!(finding.kind, Kind::SmallGroup | Kind::NoOddRank);
    let Some(guess) = findings.iter_mut().find(is_guess) else {
        return;
    };
    // The sender of messages that may not fit is as suspect as their receiver.
    if guess.kind == Kind::NoOddRank && !model.unsure.is_empty() {
        return;
    }
    let unexplained = match ends {
        Some(ends) => ends & &job.observed,
        None if model.is_recorded => &job.observed - &model.finalizing,
        None => awaiting_messages(job, model).unwrap_or_else(|| job.observed.clone()),
    };
    let stopped = job.ranks_with(|thread| thread.state == ThreadState::Stopped);
    if unexplained == job.observed || !(&unexplained - &stopped).is_subset(&job.in_mpi) {
        return;
    }
    let unknown = Some(&unexplained - &model.agreeing).filter(|ranks| !ranks.is_empty());
    let misread = snapshot.with_gap(GapKind::OwnFault);
    let unknown = &unknown.unwrap_or(unexplained) - &RankSet::union_of([&stopped, &misread]);
    let few = &guess.culprits & &unknown;
    if guess.kind == Kind::SmallGroup && !few.is_empty() {
        *guess = job.finding(Kind::SmallGroup, few.clone(), &job.observed - &few);
    } else if !unknown.is_empty() {
        *guess = finding(snapshot, job, model, unknown);
    }
}

/// The ranks that wait for messages, if all others are in calls that wait for every rank.
fn awaiting_messages(job: &Job, model: &Model) -> Option<RankSet> {
    // Inside a library, a message may be a part of the collective that the others are in.
    let awaiting = job.leading.ranks_where(|at| {
        let is_own = at.pickling.is_none() && at.library_entries().next().is_none();
        at.polls() || (is_own && at.call().is_some_and(is_point_to_point))
    });
    let collecting = (job.leading)
        .ranks_where(|position| position.call().and_then(Uncompared::arguments_of).is_some());
    let all = RankSet::union_of([&awaiting, &collecting, &model.finalizing]);
    (!awaiting.is_empty() && all == job.observed).then_some(awaiting)
}

fn is_point_to_point(call: &MpiCall) -> bool {
    let name = call.name().to_ascii_lowercase();
    (["mpi_wait", "send", "recv", "probe"].iter()).any(|part| name.contains(part))
}

fn finding<'a>(snapshot: &Snapshot, job: &Job<'a>, model: &Model, unknown: RankSet) -> Finding<'a> {
    let waiting = &job.observed - &unknown;
    let mut finding = job.place(Kind::UnknownWait, unknown, waiting);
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
        } else if (state.calls()).any(|it| it.has_unknown && it.call.name() != "MPI_Finalize") {
            unfollowed |= &(ranks & culprits);
        }
    }
    let reasons = [
        (
            unfollowed,
            "the recorder does not follow the request or its communicator. It may be a partitioned send or receive, a persistent collective, or a one-sided, file or generalized request",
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
        "Find the counterparts of these calls. Any rank may have left one out, also one that now waits.{}",
        match model.is_recorded {
            true => "",
            false => " `whyhang run` shows what calls wait for.",
        }
    );
    finding
}
