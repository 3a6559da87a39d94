//! A window lock that is still held when all ranks free the window or finalize. No call is known to
//! ask for it, but a library may wait there until all locks are released.

use whyhang_model::{OperationKind, RankSet, Snapshot};

use super::Cause;
use crate::findings::FindingKind;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::waits::calls;
use whyhang_analysis::waits::graph::WaitGraph;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

const FREE: &str = "MPI_Win_free";

pub fn cause(snapshot: &Snapshot, job: &JobThreads, waits: &WaitGraph) -> Option<Cause> {
    let at_rest = RankSet::union_of([&waits.agreeing, &waits.finalizing]);
    if !job.observed.is_subset(&at_rest) || !job.stopped.is_empty() {
        return None;
    }
    let (mut culprits, mut example) = (RankSet::default(), None);
    for (state, ranks) in &snapshot.states {
        let Some(record) = state.record.as_ref().filter(|it| !it.finalized) else {
            continue;
        };
        let mut locks =
            (record.operations.iter()).filter(|it| matches!(it.kind, OperationKind::Lock { .. }));
        let held = locks.find_map(|lock| {
            let frees = |call| record.awaited_by(call).any(|it| it.object == lock.object);
            let mut ending = state.calls();
            let call = ending
                .find(|it| calls::is_finalize(&it.call) || (it.call.name() == FREE && frees(it)))?;
            Some((lock.object, call.call.name()))
        });
        let holders = held.map(|_| ranks - &waits.stale).unwrap_or_default();
        example = example.or(held.filter(|_| !holders.is_empty()));
        culprits |= &holders;
    }
    let ((window, call), who) = (example?, english::ranks(&culprits));
    let summary = format!(
        "{who} still {} a lock on {} in {call}, which does not return",
        agree(&culprits, "holds", "hold"),
        waits.name(window)
    );
    let next_step = format!("Make {who} unlock the window on every path that leads to {call}.");
    Some(Cause::new(
        FindingKind::WindowLock,
        culprits,
        summary,
        next_step,
    ))
}
