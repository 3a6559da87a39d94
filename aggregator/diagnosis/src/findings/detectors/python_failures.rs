//! Python ranks whose program has failed, while their processes are yet to exit.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{PythonEnding, RankSet, Snapshot};

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Verdict};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::describe::activities;
use whyhang_analysis::stacks::describe::common_site;
use whyhang_analysis::stacks::describe::meanwhile;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::position::Activity;
use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

const MAX_FINDINGS: usize = 3;
const MAX_JOINED: usize = 3;

/// Ranks that have failed alike. Their messages may differ.
struct Failed<'a> {
    /// That of the first of them.
    ending: &'a PythonEnding,
    ranks: RankSet,
    positions: Positions<'a>,
}

pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let &Context { snapshot, job, .. } = context;
    let mut groups = failed(snapshot);
    let dead = RankSet::union_of(groups.iter().map(|group| &group.ranks));
    // A status that all ranks have agreed on sets none apart.
    groups
        .retain(|g| g.ranks != job.observed || matches!(g.ending, PythonEnding::Exception { .. }));
    if groups.is_empty() {
        return Vec::new();
    }
    let waiting = match context.verdict {
        Verdict::Running => RankSet::default(),
        _ => &job.observed - &dead,
    };
    groups.truncate(MAX_FINDINGS);
    let unlisted = &dead - &RankSet::union_of(groups.iter().map(|group| &group.ranks));
    let findings = groups.into_iter().map(|group| Finding {
        unlisted_culprits: unlisted.clone(),
        ..finding(snapshot, job, group, waiting.clone())
    });
    findings.collect()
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
    job: &JobThreads<'a>,
    failed: Failed<'a>,
    waiting: RankSet,
) -> Finding<'a> {
    let (who, is) = (
        english::ranks(&failed.ranks),
        agree(&failed.ranks, "is", "are"),
    );
    let now = format!("{is} {}", activities(&failed.positions));
    let (kind, what, evidence) = match failed.ending {
        PythonEnding::Exception { class, message } => (
            FindingKind::UncaughtException,
            format!("died of an uncaught {class}{}", common_site(&failed.positions)),
            (failed.ranks.first())
                .filter(|_| !message.is_empty())
                .map(|rank| format!("Rank {rank} raised {class}: {message}")),
        ),
        PythonEnding::Failure => (
            FindingKind::EarlyLeaver,
            "died of an uncaught exception or sys.exit(1)".to_owned(),
            Some("Python is exiting with status 1, and has freed the exception. Look for its traceback in the job's output, or start the job with `whyhang run`, which keeps it.".to_owned()),
        ),
        PythonEnding::Exit(status) => (
            FindingKind::EarlyLeaver,
            format!("called sys.exit with status {status}"),
            None,
        ),
    };
    let is_held = failed.ranks.is_subset(&snapshot.held)
        && failed.positions.0.keys().all(|it| it.call().is_none());
    let mut finding = Finding::new(job, kind, failed.ranks, waiting);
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
    finding.next_step = if is_in("MPI_Abort") {
        format!("Fix the failure of {who}. The other ranks are shown as they stood just after.")
    } else if is_held {
        format!("Fix the failure of {who}. `info locals` shows the values there.")
    } else if !joining.is_empty() {
        format!(
            "Have {who} stop that thread in a `finally` block, or start it with daemon=True. Python waits for every thread that is no daemon."
        )
    } else if is_in("MPI_Finalize") {
        format!(
            "Fix the failure of {who}. Start the script as `python -m mpi4py SCRIPT`, and such a rank aborts the job instead of hanging it."
        )
    } else {
        format!(
            "Look for an `atexit` handler or a destructor that waits in {who}. Python is still shutting down."
        )
    };
    // The main thread represents such a rank, whatever its other threads do.
    let leading = std::mem::replace(&mut finding.culprit_sites[0], failed.positions);
    for (position, ranks) in leading.0 {
        finding.culprit_sites[1].add(position, &ranks);
    }
    let [main, others] = &mut finding.culprit_sites;
    (others.0).retain(|position, _| !main.0.contains_key(position));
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
