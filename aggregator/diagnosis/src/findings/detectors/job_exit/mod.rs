//! A job that is over, and of which only its status and the watchers' last readings are left.

mod readings;

use whyhang_model::{ExitStatus, JobExit, LastSeen, LastState, RankSet, Snapshot};

use super::failures::signal_name;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

const MAX_SENTENCES: usize = 6;
const SIGKILL: i32 = 9;

/// A status other than 0 is good only if every rank is known to have finalized.
pub fn has_ended_badly(snapshot: &Snapshot) -> bool {
    snapshot.exit.as_ref().is_some_and(|exit| {
        let finalized = exit.ranks_where(|state| *state == LastState::Finalized);
        let all_finalized = !finalized.is_empty() && finalized.len() == u64::from(snapshot.size);
        let is_orderly =
            exit.status == ExitStatus::Code(0) || (all_finalized && signal(exit).is_none());
        let has_failed = |state: &LastState| matches!(state, LastState::Exited(code) if *code != 0);
        !(is_orderly && exit.vanished().is_empty() && exit.ranks_where(has_failed).is_empty())
    })
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let &Context { snapshot, job, .. } = context;
    let Some(exit) = snapshot.exit.as_ref().filter(|_| context.has_ended_badly) else {
        return Vec::new();
    };
    let exited = exit.ranks_where(|state| matches!(state, LastState::Exited(_)));
    let by_signal = exit
        .statuses
        .iter()
        .filter(|it| matches!(it.0, ExitStatus::Signal(_)));
    let vanished = exit.vanished();
    let lost = RankSet::union_of(by_signal.map(|it| it.1).chain([&vanished, &exited]));
    let unwatched = &RankSet::from(0..snapshot.size) - &exit.ranks_where(|_| true);
    let first = Some(&exit.first & &lost).filter(|first| !first.is_empty());
    let first = first.unwrap_or(vanished);
    let status = status_of(exit, &first);
    // SIGHUP, SIGINT and SIGTERM are mostly for the whole job, and who goes first is then chance.
    let is_from_outside = matches!(exit.status, ExitStatus::Signal(_))
        || (matches!(signal(exit), Some(1 | 2 | 15)) && status.is_none());
    let are_few = first == exit.first && 2 * first.len() <= u64::from(snapshot.size.max(2));
    let culprits = match are_few && unwatched.is_empty() && !is_from_outside {
        true => first.clone(),
        false => RankSet::default(),
    };
    let kind = match first.is_empty() {
        true => FindingKind::FailedJob,
        false => FindingKind::LostRank,
    };
    let mut finding = Finding::new(job, kind, culprits, RankSet::default());
    finding.summary = summary(exit, &first, first != lost);
    finding.next_step = next_step(exit, &first);
    let mut told = RankSet::default();
    for (&rank, reading) in exit.readings.iter().filter(|it| first.contains(*it.0)) {
        if first.len() == 1 && reading.call.is_some() {
            readings::add_call(rank, reading, &snapshot.symbols, &mut finding);
            told.insert(rank);
        }
        if status.is_none_or(|status| status == ExitStatus::Signal(SIGKILL)) {
            finding
                .evidence
                .extend(readings::memory(rank, reading, exit));
        }
    }
    finding
        .evidence
        .extend(evidence(exit, &first, &told, &unwatched));
    if !snapshot.threads.is_empty() {
        let words = "The stacks and lines are from the stall that was reported before.";
        finding.evidence.push(words.to_owned());
    }
    vec![finding]
}

/// The status that all of these ranks are known to have had.
fn status_of(exit: &JobExit, ranks: &RankSet) -> Option<ExitStatus> {
    let mut statuses = exit.statuses.iter().filter(|_| !ranks.is_empty());
    statuses.find_map(|(&status, own)| ranks.is_subset(own).then_some(status))
}

fn is_out_of_memory(exit: &JobExit, first: &RankSet) -> bool {
    status_of(exit, first).is_none_or(|status| status == ExitStatus::Signal(SIGKILL))
        && readings::was_short_of_memory(exit)
}

fn summary(exit: &JobExit, first: &RankSet, went_before_others: bool) -> String {
    let ended = match exit.status {
        ExitStatus::Code(code) => format!("the job ended with status {code}"),
        ExitStatus::Signal(number) => {
            format!("the job's command was ended by {}", signal_name(number))
        }
    };
    let (who, were) = (english::ranks(first), agree(first, "was", "were"));
    let order = if went_before_others { " first" } else { "" };
    let what = match status_of(exit, first) {
        _ if first.is_empty() => return ended,
        _ if is_out_of_memory(exit, first) && first.len() == 1 => {
            "ran out of memory and was killed by SIGKILL".to_owned()
        }
        Some(ExitStatus::Signal(number)) => {
            format!("{were} killed{order} by {}", signal_name(number))
        }
        Some(ExitStatus::Code(code)) => {
            format!("exited{order} with status {code}, without MPI_Finalize")
        }
        None if went_before_others => "vanished first, without MPI_Finalize".to_owned(),
        None => "vanished without MPI_Finalize".to_owned(),
    };
    format!("{who} {what}, and {ended}")
}

fn next_step(exit: &JobExit, first: &RankSet) -> String {
    let who = english::ranks(first);
    match status_of(exit, first) {
        _ if first.is_empty() => "Read the job's output, and the scheduler's log.".to_owned(),
        _ if is_out_of_memory(exit, first) => format!(
            "Look for a leak or a large allocation on {who}, or give the job more memory or fewer ranks on each host."
        ),
        Some(ExitStatus::Signal(SIGKILL)) => format!(
            "Look for {who} in `dmesg` and the scheduler's log: SIGKILL usually comes from a limit on memory or time."
        ),
        Some(ExitStatus::Signal(_)) => format!(
            "Find out what sent {who} this signal: the program itself, a limit (see `ulimit -a`), or the scheduler."
        ),
        Some(ExitStatus::Code(_)) => format!(
            "Read the last output of {who}, and look for a call of _exit. A rank that meets an error should call MPI_Abort."
        ),
        None => format!(
            "Read the last output of {who}, `dmesg` and the scheduler's log. SIGKILL usually comes from a limit on memory or time."
        ),
    }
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

/// Of the ranks in `told`, the last call has been given.
fn evidence(exit: &JobExit, first: &RankSet, told: &RankSet, unwatched: &RankSet) -> Vec<String> {
    let early = (exit.ranks.iter()).map(|(state, ranks)| (state, &(ranks & first) - told, ""));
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
        match status_of(exit, &ranks) {
            Some(ExitStatus::Signal(number)) => {
                format!(
                    "{who} {were} killed{when} by {}, and {were} {seen}",
                    signal_name(number)
                )
            }
            _ => format!("{who} vanished{when}, and {were} {seen}"),
        }
    });
    let mut words = Vec::from_iter(groups);
    if first.len() > 1 {
        let first = english::ranks(first);
        words.push(format!(
            "{first} went too close together to tell which was first"
        ));
    }
    if exit.is_narrow_lead {
        let words_for_lead = "the others followed within moments, as they do when the launcher ends \
            them, but also when all ranks are killed at once";
        words.push(words_for_lead.to_owned());
    }
    if exit.ranks.is_empty() {
        words.push(
            "no rank was recorded, so it is not known whether any reached MPI_Finalize".into(),
        );
    } else if !unwatched.is_empty() {
        words.push(format!("nothing is known of {}", english::ranks(unwatched)));
    }
    let hint = signal(exit).filter(|_| status_of(exit, first).is_none());
    if let (ExitStatus::Code(code), Some(number)) = (exit.status, hint) {
        words.push(format!(
            "a launcher or shell may give status {code} for {}",
            signal_name(number)
        ));
    }
    words.iter().map(|words| english::sentence(words)).collect()
}
