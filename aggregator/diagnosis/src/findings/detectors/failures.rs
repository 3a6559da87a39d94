//! Ranks that took a fatal signal, aborted, or exited without `MPI_Finalize`.

use whyhang_model::{Failure, FailureCause, Rank, RankSet, Snapshot};

use crate::findings::causes::{Cause, evidence};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::describe::common_site;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::wording::english;

pub const SIGABRT: i32 = 6;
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
        let (ranks, mut what) = (english::ranks(&culprits), what_happened(first.cause));
        let (kind, next_step) = match first.cause {
            FailureCause::Signal { .. } => (
                FindingKind::FatalSignal,
                match (
                    positions.0.keys().all(|at| at.site().is_none()),
                    snapshot.cores.is_empty(),
                ) {
                    (true, _) => format!(
                        "Read the last output of {ranks}, and the gaps below: no line of the program could be found."
                    ),
                    (false, true) => format!(
                        "Check the values that this line uses on {ranks}. Any errors of other ranks follow from this one."
                    ),
                    (false, false) => format!(
                        "Check the values that this line uses on {ranks}. If several ranks failed, the job's output shows which was first."
                    ),
                },
            ),
            FailureCause::Abort(_) if positions.0.keys().any(Position::is_in_handler) => {
                what += " in the handler of a signal that came";
                (
                    FindingKind::Abort,
                    format!(
                        "Read the last output of {ranks}, in which the handler names the signal."
                    ),
                )
            }
            FailureCause::Abort(_) => (
                FindingKind::Abort,
                format!("Read the condition that has led {ranks} to this call."),
            ),
            FailureCause::Exit(_) => (
                FindingKind::EarlyLeaver,
                format!(
                    "Find out why {ranks} left early. A rank that meets an error should call MPI_Abort."
                ),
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

/// `called MPI_Abort with code 3`
pub fn what_happened(cause: FailureCause) -> String {
    match cause {
        FailureCause::Signal { number, address } => took(number, address),
        FailureCause::Abort(code) => format!("called MPI_Abort with code {code}"),
        FailureCause::Exit(status) => format!("exited with status {status} without MPI_Finalize"),
    }
}

pub fn took(signal: i32, address: Option<u64>) -> String {
    let address = address.map_or(String::new(), |at| format!(" on address {at:#x}"));
    format!("took {}{address}", signal_name(signal))
}

pub fn signal_name(number: i32) -> String {
    match number {
        1 => "SIGHUP".to_owned(),
        2 => "SIGINT".to_owned(),
        3 => "SIGQUIT".to_owned(),
        4 => "SIGILL (illegal instruction)".to_owned(),
        5 => "SIGTRAP (breakpoint)".to_owned(),
        6 => "SIGABRT (abort)".to_owned(),
        7 => "SIGBUS (bus error)".to_owned(),
        8 => "SIGFPE (arithmetic error)".to_owned(),
        9 => "SIGKILL".to_owned(),
        10 => "SIGUSR1".to_owned(),
        11 => "SIGSEGV (segmentation fault)".to_owned(),
        12 => "SIGUSR2".to_owned(),
        13 => "SIGPIPE (write to a closed pipe)".to_owned(),
        14 => "SIGALRM (timer)".to_owned(),
        15 => "SIGTERM".to_owned(),
        24 => "SIGXCPU (processor time limit)".to_owned(),
        25 => "SIGXFSZ (file size limit)".to_owned(),
        31 => "SIGSYS (bad system call)".to_owned(),
        other => format!("signal {other}"),
    }
}
