//! Python ranks whose program has failed, and threads that keep the GIL from others.

use crate::stacks::describe;
use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{Gil, Motion, PythonEnding, RankSet, Snapshot, Thread};

use super::odd_ranks::Job;
use super::{Finding, Kind, Verdict};
use crate::stacks::describe::activities;
use crate::stacks::describe::common_site;
use crate::stacks::describe::meanwhile;
use crate::stacks::position::Activity;
use crate::stacks::position::Position;
use crate::stacks::position::Positions;
use crate::wording::english;
use crate::wording::english::agree;

const MAX_FINDINGS: usize = 3;
const MAX_HOLDERS: usize = 3;
const MAX_JOINED: usize = 3;

/// Ranks that have failed alike. Their messages may differ.
struct Failed<'a> {
    /// That of the first of them.
    ending: &'a PythonEnding,
    ranks: RankSet,
    positions: Positions<'a>,
}

/// Puts these ranks first, in place of the findings that only show what followed.
pub(super) fn blame_failures<'a>(
    snapshot: &'a Snapshot,
    job: &Job<'a>,
    verdict: Verdict,
    findings: &mut Vec<Finding<'a>>,
) {
    let mut groups = failed(snapshot);
    let dead = RankSet::union_of(groups.iter().map(|group| &group.ranks));
    // A status that all ranks have agreed on sets none apart.
    groups
        .retain(|g| g.ranks != job.observed || matches!(g.ending, PythonEnding::Exception { .. }));
    if groups.is_empty() {
        return;
    }
    findings.retain(|finding| match finding.kind {
        kind if kind.is_guess() => false,
        Kind::NoPartner => false,
        Kind::EarlyLeaver => finding.culprits.is_disjoint(&dead),
        Kind::Abort
        | Kind::OutsideMpi
        | Kind::CollectiveMismatch
        | Kind::SkippedCollectiveIo
        | Kind::CommunicatorCreation => !finding.culprits.is_subset(&dead),
        _ => true,
    });
    let waiting = match verdict {
        Verdict::Running => RankSet::default(),
        _ => &job.observed - &dead,
    };
    let own = groups.into_iter().take(MAX_FINDINGS);
    let own = own.map(|group| finding(snapshot, job, group, waiting.clone()));
    // What is left of a crash is another rank's, and it is what ends the job.
    let at = match verdict {
        Verdict::Crash => findings.len(),
        _ => 0,
    };
    findings.splice(at..at, own);
}

/// Exceptions come before bare statuses.
fn failed(snapshot: &Snapshot) -> Vec<Failed<'_>> {
    let mut groups = BTreeMap::<_, Failed>::new();
    for ((thread, _), ranks) in &snapshot.threads {
        let Some(ending) = thread.ending() else {
            continue;
        };
        let position = Position::of(snapshot, thread);
        let key = match ending {
            PythonEnding::Exception { class, .. } => Ok((class, position.site().cloned())),
            status => Err(status),
        };
        let group = groups.entry(key).or_insert_with(|| Failed {
            ending,
            ranks: RankSet::default(),
            positions: Positions::default(),
        });
        if ranks.first() < group.ranks.first() {
            group.ending = ending;
        }
        group.ranks |= ranks;
        group.positions.add(position, ranks);
    }
    groups.into_values().collect()
}

fn finding<'a>(
    snapshot: &Snapshot,
    job: &Job<'a>,
    failed: Failed<'a>,
    waiting: RankSet,
) -> Finding<'a> {
    const ABORT: &str = "Start it as `python -m mpi4py SCRIPT`, and such a rank aborts the job instead of hanging it.";
    let (who, is) = (
        english::ranks(&failed.ranks),
        agree(&failed.ranks, "is", "are"),
    );
    let now = format!("{is} {}", activities(&failed.positions));
    let (kind, what, evidence) = match failed.ending {
        PythonEnding::Exception { class, message } => (
            Kind::UncaughtException,
            format!("died of an uncaught {class}{}", common_site(&failed.positions)),
            (failed.ranks.first())
                .filter(|_| !message.is_empty())
                .map(|rank| format!("Rank {rank} raised {class}: {message}")),
        ),
        PythonEnding::Failure => (
            Kind::EarlyLeaver,
            "died of an uncaught exception or sys.exit(1)".to_owned(),
            Some("Python is exiting with status 1, and has freed the exception. Look for its traceback in the job's output, or start the job with `whyhang run`, which keeps it.".to_owned()),
        ),
        PythonEnding::Exit(status) => (
            Kind::EarlyLeaver,
            format!("called sys.exit with status {status}"),
            None,
        ),
    };
    let mut finding = job.place(kind, failed.ranks, waiting);
    let others = meanwhile(&finding.waiting, &finding.waiting_sites);
    finding.summary = format!("{who} {what} and {now}{others}");
    finding.evidence = evidence.into_iter().collect();
    let is_in = |call| {
        let mut calls = failed.positions.0.keys().filter_map(Position::call);
        calls.any(|own| own.name() == call)
    };
    let joining = (failed.positions).ranks_where(|at| at.activity == Activity::JoinsThreads);
    finding.evidence.extend(joined_threads(snapshot, &joining));
    // mpi4py aborts only where it would finalize, after all else.
    let next_step = if is_in("MPI_Abort") {
        "The other ranks are shown as they stood just after."
    } else if !joining.is_empty() {
        "Python waits for every thread that is no daemon. Stop that thread in a `finally` block, or start it with daemon=True."
    } else if is_in("MPI_Finalize") {
        ABORT
    } else {
        "Python is still shutting down. Look for an `atexit` handler or a destructor that waits."
    };
    finding.next_step = next_step.to_owned();
    // The main thread speaks for such a rank, whatever its other threads do.
    let leading = std::mem::replace(&mut finding.culprit_sites[0], failed.positions);
    for (position, ranks) in leading.0 {
        finding.culprit_sites[1].add(position, &ranks);
    }
    if let [main, others] = &mut finding.culprit_sites[..] {
        others
            .0
            .retain(|position, _| !main.0.contains_key(position));
    }
    finding
}

/// The threads for which these ranks may wait. Which of them are daemons is not known.
fn joined_threads(snapshot: &Snapshot, ranks: &RankSet) -> Option<String> {
    let rank = ranks.first()?;
    let threads = snapshot.threads.iter();
    let threads = threads.filter(|((thread, _), own)| !thread.is_main && own.contains(rank));
    let names = threads.filter_map(|((thread, _), _)| {
        let position = Position::of(snapshot, thread);
        position.path.iter().find(|frame| frame.is_python())?;
        let site = position.site()?;
        Some(format!(
            "in {} at {}",
            site.function?,
            describe::place(site)?
        ))
    });
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    let which = match &names[..] {
        [] => return None,
        [only] => format!("the thread {only}"),
        _ if names.len() <= MAX_JOINED => format!("the thread {}", names.join(" or ")),
        _ => format!("one of its threads, such as that {}", names[0]),
    };
    Some(format!("Rank {rank} cannot exit before {which} has ended."))
}

fn threads_with(snapshot: &Snapshot, gil: Gil) -> impl Iterator<Item = (&Thread, &RankSet)> {
    let threads = snapshot.threads.iter();
    (threads.map(|((thread, _), ranks)| (thread, ranks))).filter(move |it| it.0.gil() == Some(gil))
}

/// `the main thread at solve.py:12`, each with its ranks, the most first.
fn holders<'a>(
    snapshot: &Snapshot,
    threads: impl Iterator<Item = (&'a Thread, &'a RankSet)>,
) -> Vec<(String, RankSet)> {
    let mut holders = BTreeMap::<_, RankSet>::new();
    for (thread, ranks) in threads {
        let position = Position::of(snapshot, thread);
        let which = if thread.is_main { "the main" } else { "a" };
        let call = (position.call()).map(|_| format!(" {}", describe::activity(&position)));
        let site = position.site().and_then(describe::place);
        let at = site.map(|place| format!(" at {place}"));
        let words = format!(
            "{which} thread{}{}",
            call.unwrap_or_default(),
            at.unwrap_or_default()
        );
        *holders.entry(words).or_default() |= ranks;
    }
    let mut holders = Vec::from_iter(holders);
    holders.sort_by_key(|(_, ranks)| (std::cmp::Reverse(ranks.len()), ranks.first()));
    holders
}

/// Sentences that say who holds the GIL in each Python rank.
pub fn gil_holders(snapshot: &Snapshot) -> Vec<String> {
    let mut holders = holders(snapshot, threads_with(snapshot, Gil::Held));
    let held = RankSet::union_of(holders.iter().map(|(_, ranks)| ranks));
    let rest = holders.split_off(holders.len().min(MAX_HOLDERS));
    let elsewhere = RankSet::union_of(rest.iter().map(|(_, ranks)| ranks));
    let others = [Gil::Released, Gil::Awaited].map(|gil| threads_with(snapshot, gil));
    let free = &RankSet::union_of(others.into_iter().flatten().map(|it| it.1)) - &held;
    let places = english::count(rest.len() as u64, "other place");
    let rest = [
        (format!("a thread at one of {places}"), elsewhere),
        ("no thread".to_owned(), free),
    ];
    let all = holders.into_iter().chain(rest);
    all.filter(|(_, ranks)| !ranks.is_empty())
        .map(|(holder, ranks)| format!("In {}, {holder} holds the GIL.", english::ranks(&ranks)))
        .collect()
}

/// A thread that keeps the GIL is the fault if nothing better is known against its rank, and is
/// else evidence.
pub(super) fn blame_gil<'a>(snapshot: &Snapshot, job: &Job<'a>, findings: &mut [Finding<'a>]) {
    let Some(first) = findings.first_mut() else {
        return;
    };
    let suspects = Some(&first.culprits).filter(|_| first.kind.is_guess());
    let Some((culprits, words)) = suspects.and_then(|ranks| withheld_gil(snapshot, ranks)) else {
        let withheld = withheld_gil(snapshot, &job.observed);
        (first.evidence).extend(withheld.map(|(_, words)| english::sentence(&words)));
        return;
    };
    let waiting = &job.observed - &culprits;
    *first = job.place(Kind::HeldGil, culprits, waiting);
    first.summary = words;
    first.next_step = "If the call waits for what that thread would do, release the GIL around it, or make the two calls from one thread in the same order on all ranks.".to_owned();
}

/// Those of `ranks` in which a thread that stands still holds the GIL while another waits for it.
fn withheld_gil(snapshot: &Snapshot, ranks: &RankSet) -> Option<(RankSet, String)> {
    let stands =
        |(thread, _): &(&Thread, _)| matches!(thread.motion, Motion::Waiting | Motion::Still);
    let waiters = || threads_with(snapshot, Gil::Awaited).filter(stands);
    let wanted = &RankSet::union_of(waiters().map(|(_, ranks)| ranks)) & ranks;
    let holders = holders(snapshot, threads_with(snapshot, Gil::Held).filter(stands));
    let mut holders = (holders.into_iter()).map(|(holder, ranks)| (holder, &ranks & &wanted));
    let (holder, ranks) = holders.find(|(_, ranks)| !ranks.is_empty())?;
    let kept = waiters().filter(|(_, own)| !own.is_disjoint(&ranks));
    let places =
        kept.filter_map(|(thread, _)| describe::place(Position::of(snapshot, thread).site()?));
    let place = BTreeSet::from_iter(places).pop_first();
    let words = format!(
        "in {}, {holder} keeps the GIL, so the thread{} cannot run",
        english::ranks(&ranks),
        place.map_or(" that waits for it".to_owned(), |place| format!(
            " at {place}"
        ))
    );
    Some((ranks, words))
}
