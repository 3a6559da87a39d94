//! Ranks that took a fatal signal, aborted, or exited without `MPI_Finalize`.

use whyhang_model::{Failure, FailureCause, Rank, RankSet, Snapshot};

use crate::findings::causes::{Cause, evidence};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::describe::common_site;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::position::Position;

const MAX_FINDINGS: usize = 3;

/// The failures that the recorder has noted, each with its rank.
pub fn recorded(snapshot: &Snapshot, job: &JobThreads) -> impl Iterator<Item = (Failure, Rank)> {
    let records = snapshot.records();
    let failures = records.filter_map(|(record, ranks)| Some((record.failure?, ranks)));
    // Leaving out MPI_Finalize harms nobody if nobody is left waiting.
    failures
        .filter(|(failure, _)| !job.in_mpi.is_empty() || failure.cause != FailureCause::Exit(0))
        .flat_map(|(failure, ranks)| ranks.iter().map(move |rank| (failure, rank)))
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    if !context.is_crashing() {
        return Vec::new();
    }
    let causes = causes(context.snapshot, context.job);
    let mut findings = evidence::findings(context, &causes, &context.job.observed);
    (findings.iter_mut()).for_each(|finding| finding.flags_guessed_numbers = true);
    findings
}

/// The first failure first, each with the ranks that failed in the same way at the same line.
fn causes(snapshot: &Snapshot, job: &JobThreads) -> Vec<Cause> {
    let (mut failures, failing) = (Vec::from_iter(recorded(snapshot, job)), &job.leading);
    failures.sort();
    let mut causes = Vec::new();
    while let Some(&(first, rank)) = failures.first().filter(|_| causes.len() < MAX_FINDINGS) {
        let place = failing.0.values().find(|ranks| ranks.contains(rank));
        let alike = failures.extract_if(.., |(failure, other)| {
            let same_way = match (failure.cause, first.cause) {
                (
                    FailureCause::Signal { number, .. },
                    FailureCause::Signal { number: first, .. },
                ) => number == first,
                (cause, first) => cause == first,
            };
            *other == rank || (same_way && place.is_some_and(|ranks| ranks.contains(*other)))
        });
        let culprits: RankSet = alike.map(|(_, rank)| rank).collect();
        let (who, positions) = (
            describe::culprit_name(snapshot, &culprits),
            failing.of(&culprits),
        );
        let mut at = common_site(&positions);
        let is_past_main = |position: &Position| matches!(&position.path[..], [only] if only.function == Some("_start"));
        if matches!(first.cause, FailureCause::Exit(_))
            && !positions.0.is_empty()
            && positions.0.keys().all(is_past_main)
        {
            at = ", by returning from main".to_owned();
        }
        let (kind, what, next_step) = match first.cause {
            FailureCause::Signal { number, address } => (
                FindingKind::FatalSignal,
                format!(
                    "took {}{}",
                    signal_name(number),
                    address.map_or(String::new(), |at| format!(" on address {at:#x}"))
                ),
                match snapshot.cores.is_empty() {
                    true => {
                        "The other ranks are shown as they stood just after. Their errors, if any, follow from this one."
                    }
                    false if positions.0.keys().all(|at| at.site().is_none()) => {
                        "No line of the program could be found for it. See the gaps below, and the job's output."
                    }
                    false => {
                        "Read what this line does. If several ranks failed, the job's output shows which was first."
                    }
                },
            ),
            FailureCause::Abort(code) if positions.0.keys().any(Position::is_in_handler) => (
                FindingKind::Abort,
                format!("called MPI_Abort with code {code} in the handler of a signal that came"),
                "Read the interrupted line. The handler's own message names the signal.",
            ),
            FailureCause::Abort(code) => (
                FindingKind::Abort,
                format!("called MPI_Abort with code {code}"),
                "Read the condition that leads to this call.",
            ),
            FailureCause::Exit(status) => (
                FindingKind::EarlyLeaver,
                format!("exited with status {status} without MPI_Finalize"),
                "Find out why it left early. A rank that meets an error should call MPI_Abort.",
            ),
        };
        // Cores do not say which rank failed first.
        let order = if causes.is_empty() || !snapshot.cores.is_empty() {
            ""
        } else {
            "after that, "
        };
        let cause = Cause::new(
            kind,
            culprits,
            format!("{order}{who} {what}{at}"),
            next_step,
        );
        causes.push(Cause {
            witnesses: RankSet::default(),
            ..cause
        });
    }
    causes
}

pub fn signal_name(number: i32) -> String {
    match number {
        4 => "SIGILL (illegal instruction)".to_owned(),
        5 => "SIGTRAP (breakpoint)".to_owned(),
        6 => "SIGABRT (abort)".to_owned(),
        7 => "SIGBUS (bus error)".to_owned(),
        8 => "SIGFPE (arithmetic error)".to_owned(),
        11 => "SIGSEGV (segmentation fault)".to_owned(),
        25 => "SIGXFSZ (file size limit)".to_owned(),
        31 => "SIGSYS (bad system call)".to_owned(),
        other => format!("signal {other}"),
    }
}
