//! A job that is over, and of which only its status and the watchers' last readings are left.

use whyhang_model::{ExitStatus, JobExit, LastSeen, LastState, RankSet, Snapshot};

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

const MAX_SENTENCES: usize = 6;
const NEXT_STEP: &str = "Read the job's output: an MPI error is named there, and so is a signal. \
     SIGKILL usually comes from a limit on memory or time; see `dmesg` and the scheduler's log.";

/// A status other than 0 is good only if every rank is known to have finalized.
pub fn has_ended_badly(snapshot: &Snapshot) -> bool {
    snapshot.exit.as_ref().is_some_and(|exit| {
        let finalized = exit.ranks_where(|state| *state == LastState::Finalized);
        let all_finalized = !finalized.is_empty() && finalized.len() == u64::from(snapshot.size);
        let is_orderly =
            exit.status == ExitStatus::Code(0) || (all_finalized && signal(exit).is_none());
        !(is_orderly && exit.vanished().is_empty())
    })
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let &Context { snapshot, job, .. } = context;
    let Some(exit) = snapshot.exit.as_ref().filter(|_| context.has_ended_badly) else {
        return Vec::new();
    };
    let vanished = exit.vanished();
    let unwatched = &RankSet::from(0..snapshot.size) - &exit.ranks_where(|_| true);
    // SIGHUP, SIGINT and SIGTERM come from outside, and who goes first is then chance.
    let is_from_outside =
        matches!(exit.status, ExitStatus::Signal(_)) || matches!(signal(exit), Some(1 | 2 | 15));
    let are_few =
        exit.first.is_subset(&vanished) && 2 * exit.first.len() <= u64::from(snapshot.size);
    let culprits = match are_few && unwatched.is_empty() && !is_from_outside {
        true => exit.first.clone(),
        false => RankSet::default(),
    };
    let ended = match exit.status {
        ExitStatus::Code(code) => format!("the job ended with status {code}"),
        ExitStatus::Signal(number) => format!("the job's command was ended by {}", name(number)),
    };
    let first = Some(&exit.first & &vanished).filter(|first| !first.is_empty());
    let first = first.unwrap_or_else(|| vanished.clone());
    let (kind, summary) = match english::ranks(&first) {
        _ if first.is_empty() => (FindingKind::FailedJob, ended),
        who if first == vanished => (
            FindingKind::LostRank,
            format!("{who} vanished without MPI_Finalize, and {ended}"),
        ),
        who => (
            FindingKind::LostRank,
            format!("{who} vanished first, without MPI_Finalize, and {ended}"),
        ),
    };
    let mut finding = Finding::new(job, kind, culprits, RankSet::default());
    finding.evidence = evidence(exit, &first, &unwatched);
    if !snapshot.threads.is_empty() {
        let words = "The stacks and lines are from the stall that was reported before.";
        finding.evidence.push(words.to_owned());
    }
    (finding.summary, finding.next_step) = (summary, NEXT_STEP.to_owned());
    vec![finding]
}

/// Shells and most launchers give 128 plus the number of a fatal signal. Hydra gives the number
/// itself, and of those only SIGKILL gets past the recorder's handlers unasked.
fn signal(exit: &JobExit) -> Option<i32> {
    match exit.status {
        ExitStatus::Signal(number) => Some(number),
        ExitStatus::Code(code @ 129..160) => Some(code - 128),
        ExitStatus::Code(9) if !exit.ranks.is_empty() => Some(9),
        ExitStatus::Code(_) => None,
    }
}

fn evidence(exit: &JobExit, first: &RankSet, unwatched: &RankSet) -> Vec<String> {
    let early = (exit.ranks.iter()).map(|(state, ranks)| (state, ranks & first, ""));
    let later = (exit.ranks.iter()).map(|(state, ranks)| (state, ranks - first, " later"));
    let groups = early.chain(later).filter(|(_, ranks, _)| !ranks.is_empty());
    let groups = groups.take(MAX_SENTENCES).map(|(state, ranks, when)| {
        let (who, were) = (english::ranks(&ranks), agree(&ranks, "was", "were"));
        let seen = match state {
            LastState::Alive => return format!("{who} {were} still there"),
            LastState::Finalized => return format!("{who} had called MPI_Finalize"),
            LastState::Exited(status) => {
                return format!("{who} exited with status {status} without MPI_Finalize");
            }
            LastState::Vanished(LastSeen::Never) => "never seen after MPI_Init".to_owned(),
            LastState::Vanished(LastSeen::OutsideMpi) => "last seen in no recorded call".to_owned(),
            LastState::Vanished(LastSeen::In(call)) => format!("last seen in {}", call.name()),
        };
        format!("{who} vanished{when}, and {were} {seen}")
    });
    let mut words = Vec::from_iter(groups);
    if first.len() > 1 {
        let first = english::ranks(first);
        words.push(format!(
            "{first} went too close together to tell which was first"
        ));
    }
    if exit.ranks.is_empty() {
        words.push(
            "no rank was recorded, so it is not known whether any reached MPI_Finalize".into(),
        );
    } else if !unwatched.is_empty() {
        words.push(format!("nothing is known of {}", english::ranks(unwatched)));
    }
    if let (ExitStatus::Code(code), Some(number)) = (exit.status, signal(exit)) {
        words.push(format!(
            "a launcher or shell may give status {code} for {}",
            name(number)
        ));
    }
    words.iter().map(|words| english::sentence(words)).collect()
}

fn name(signal: i32) -> String {
    match signal {
        1 => "SIGHUP".to_owned(),
        2 => "SIGINT".to_owned(),
        9 => "SIGKILL".to_owned(),
        15 => "SIGTERM".to_owned(),
        other => super::failures::signal_name(other),
    }
}
