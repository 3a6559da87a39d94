//! A thread that keeps Python's GIL from another.

use std::collections::BTreeSet;

use whyhang_model::{Gil, Motion, RankSet, Snapshot, Thread};

use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind};
use whyhang_analysis::stacks::describe;
use whyhang_analysis::stacks::frames::FrameOwner;
use whyhang_analysis::stacks::gil;
use whyhang_analysis::stacks::position::Position;
use whyhang_analysis::wording::english;

/// Ranks in which a thread that stands still holds the GIL while another waits for it.
struct GilBlock {
    ranks: RankSet,
    /// `the main thread in MPI_Barrier at solve.py:12`
    holder: String,
    /// The line of a thread that waits for it.
    waiter: Option<String>,
    /// That thread runs the user's code, and is no library's timer or logger.
    keeps_users_thread: bool,
}

/// A thread that keeps the GIL is the fault unless an earlier one is known, and is else evidence.
pub fn blame_or_mention<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let &Context { snapshot, job, .. } = context;
    let Some(first) = findings.first_mut() else {
        return;
    };
    let block = GilBlock::among(snapshot, &first.culprits);
    let Some(block) = block.or_else(|| GilBlock::among(snapshot, &job.observed)) else {
        return;
    };
    if !block.explains(first, &job.observed) {
        first.evidence.push(english::sentence(&block.words()));
        return;
    }
    let waiting = &job.observed - &block.ranks;
    let blamed = Finding::new(job, FindingKind::HeldGil, block.ranks.clone(), waiting);
    let symptom = std::mem::replace(&mut **first, blamed);
    // What the waits have shown still holds, and keeps its kind.
    if !symptom.kind.is_guess() && symptom.kind != FindingKind::OutsideMpi {
        (first.kind, first.evidence) = (symptom.kind, symptom.evidence);
        first.consequence = Some(english::sentence(&symptom.summary));
    }
    first.stacks_show_parting = false;
    first.summary = block.words();
    first.next_step = format!(
        "Have {} release the GIL around that call, or make the MPI calls of both threads from one, in the same order on all ranks.",
        english::ranks(&block.ranks)
    );
}

impl GilBlock {
    fn among(snapshot: &Snapshot, ranks: &RankSet) -> Option<Self> {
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
        let places = kept.filter_map(|(thread, _)| {
            let position = Position::of(snapshot, thread);
            let site = position.site()?;
            Some((site.owner != FrameOwner::User, describe::place(site)?))
        });
        let place = BTreeSet::from_iter(places).pop_first();
        Some(Self {
            ranks,
            holder,
            keeps_users_thread: place.as_ref().is_some_and(|(is_library, _)| !is_library),
            waiter: place.map(|(_, place)| place),
        })
    }

    /// Some bindings keep the GIL in every call. Where most ranks do so while they wait for another,
    /// or only a library's thread is kept, the fault is elsewhere.
    fn explains(&self, finding: &Finding, all: &RankSet) -> bool {
        use FindingKind::*;
        let is_blamed = !self.ranks.is_disjoint(&finding.culprits);
        let is_symptom = match finding.kind {
            WaitCycle | ReceiveCycle | SendCycle | MutexCycle | Polling | NoPartner => true,
            CollectiveMismatch | CommunicatorCreation => finding.origins.is_empty(),
            OutsideMpi => is_blamed,
            kind => kind.is_guess(),
        };
        let is_few = 2 * self.ranks.len() <= all.len();
        (is_blamed && finding.kind.is_guess())
            || (is_symptom && self.keeps_users_thread && (is_blamed || is_few))
    }

    fn words(&self) -> String {
        let waiter = self.waiter.as_ref();
        format!(
            "in {}, {} keeps the GIL, so the thread {} cannot run",
            english::ranks(&self.ranks),
            self.holder,
            waiter.map_or("that waits for it".to_owned(), |it| format!("at {it}"))
        )
    }
}
