//! A thread that keeps Python's GIL from another.

use std::collections::BTreeSet;

use whyhang_model::{Gil, Motion, RankSet, Snapshot, Thread};

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::gil;
use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::wording::english;

/// A thread that keeps the GIL is the fault if nothing better is known against its rank, and is
/// else evidence.
pub fn blame_or_mention<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let &Context { snapshot, job, .. } = context;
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
    **first = Finding::new(job, FindingKind::HeldGil, culprits, waiting);
    first.summary = words;
    first.next_step = "If the call waits for what that thread would do, release the GIL around it, or make the two calls from one thread in the same order on all ranks.".to_owned();
}

/// Those of `ranks` in which a thread that stands still holds the GIL while another waits for it.
fn withheld_gil(snapshot: &Snapshot, ranks: &RankSet) -> Option<(RankSet, String)> {
    let stands =
        |(thread, _): &(&Thread, _)| matches!(thread.motion, Motion::Waiting | Motion::Still);
    let waiters = || gil::threads_with(snapshot, Gil::Awaited).filter(stands);
    let wanted = &RankSet::union_of(waiters().map(|(_, ranks)| ranks)) & ranks;
    let holders = gil::holders(
        snapshot,
        gil::threads_with(snapshot, Gil::Held).filter(stands),
    );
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
