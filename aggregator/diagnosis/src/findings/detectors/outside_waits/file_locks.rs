//! A rank that holds a lock on a file for which other ranks wait.

use whyhang_model::{OutsideWait, RankSet, WaitObject};

use super::words::WaitWords;
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe::{activities, common_site};
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

pub fn path(wait: &OutsideWait) -> Option<&str> {
    match wait.objects.first()? {
        WaitObject::FileLock { path } => Some(path),
        _ => None,
    }
}

/// Moves the blame from the ranks that wait for a lock to the rank that holds it, if one does.
pub fn blame_holder<'a>(context: &Context<'a, '_>, finding: &mut Finding<'a>) -> bool {
    let &Context { snapshot, job, .. } = context;
    // A lock that changes hands may be no more than slow.
    if !(super::rests_on_stacks(finding) || finding.kind.is_guess()) || !context.is_stalled() {
        return false;
    }
    let waits = super::waits_of(context, &job.observed);
    let held = waits.iter().filter_map(|placed| {
        let path = path(placed.wait)?;
        let words = WaitWords::new(snapshot, placed.wait, &placed.ranks);
        Some((
            (path, words.rank_of(placed.wait.processes.first()?)?),
            &placed.ranks,
        ))
    });
    let held = Vec::from_iter(held);
    let is_blamed = |(_, waiters): &&(_, &RankSet)| !waiters.is_disjoint(&finding.culprits);
    let Some(&(lock @ (path, holder), _)) = held.iter().find(is_blamed) else {
        return false;
    };
    let waiters = RankSet::union_of(held.iter().filter(|it| it.0 == lock).map(|it| it.1));
    let (own, theirs) = (job.leading.of(&holder.into()), job.leading.of(&waiters));
    // Where two ranks wait for each other, either may have the call in the wrong place.
    let is_pair = waiters.len() == 1 && job.in_mpi.contains(holder);
    let others = held.iter().filter(is_blamed).map(|it| it.0.1);
    let mut culprits = RankSet::from_iter(others);
    if is_pair {
        culprits |= &waiters;
    }
    let waiting = &job.observed - &culprits;
    *finding = Finding::new(job, FindingKind::OutsideMpi, culprits, waiting);
    let awaits_lock = held.iter().find(|it| it.1.contains(holder));
    let doing = awaits_lock.map_or_else(
        || activities(&own),
        |it| format!("waiting for the one on {}", it.0.0),
    );
    finding.summary = format!(
        "rank {holder} holds the file lock on {path} while it is {doing}{}, and {} {} for that lock{}",
        common_site(&own),
        english::ranks(&waiters),
        agree(&waiters, "waits", "wait"),
        common_site(&theirs),
    );
    finding.next_step = format!(
        "Have rank {holder} release the lock, or close the file, before it waits{}.",
        common_site(&own)
    );
    true
}
