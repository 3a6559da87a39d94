//! The histories of each object's members, and what those members are doing now.

use std::collections::BTreeMap;

use whyhang_model::{CommunicatorId, History, OperationKind, RankSet, Snapshot};

use super::conflict::Circumstances;
use super::sequence::{Ending, Group};
use super::walk;
use crate::stacks::job_threads::JobThreads;
use crate::waits::counts::{CountComparer, Disagreement};
use crate::waits::graph::{CollectiveCall, WaitGraph};

/// The calls with new counts that are looked at for one that has failed.
const MAX_EARLIER_CALLS: usize = 32;

/// An object, and whether these are the histories that include mpi4py's pickling reductions.
pub type HistoryKey = (CommunicatorId, bool);

/// Those that can be used, the largest group first.
pub fn by_object(snapshot: &Snapshot) -> BTreeMap<HistoryKey, Vec<(&History, &RankSet)>> {
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    for (history, ranks) in &snapshot.histories {
        if walk::is_well_formed(history) {
            let key = (history.object, history.is_pickling);
            objects.entry(key).or_default().push((history, ranks));
        }
    }
    for groups in objects.values_mut() {
        // A rank that has broken out of a loop has more segments than the rest.
        groups.sort_by_key(|(history, ranks)| {
            (
                u64::MAX - ranks.len(),
                history.segments.len(),
                ranks.first(),
            )
        });
    }
    objects
}

pub struct PresentState<'s> {
    snapshot: &'s Snapshot,
    finalizing: &'s RankSet,
    blocked: &'s RankSet,
    pickling: RankSet,
    /// For each object, the first collective in which some member waits in vain.
    awaited: BTreeMap<CommunicatorId, &'s CollectiveCall>,
    failed: BTreeMap<CommunicatorId, u64>,
    counts: CountComparer<'s>,
    /// The call that failed may then be over.
    has_ending_rank: bool,
}

impl<'s> PresentState<'s> {
    pub fn new(
        snapshot: &'s Snapshot,
        job: &JobThreads,
        waits: &'s WaitGraph,
        blocked: &'s RankSet,
    ) -> Self {
        let mut awaited = BTreeMap::<_, &CollectiveCall>::new();
        for collective in waits.collectives.iter().filter(|it| it.number.is_some()) {
            let first = awaited.entry(collective.object).or_insert(collective);
            if collective.number < first.number {
                *first = collective;
            }
        }
        let ending = job.ranks_with(|thread| thread.ending().is_some());
        // The calls under way come first, so that older ones cannot use up the comparer's limit.
        let counts = CountComparer::new(snapshot);
        let failed = failed_collectives(snapshot, waits, &counts);
        Self {
            snapshot,
            counts,
            has_ending_rank: !ending.is_empty(),
            finalizing: &waits.finalizing,
            blocked,
            pickling: job.leading.ranks_where(|at| at.pickling.is_some()),
            awaited,
            failed,
        }
    }

    /// Splits the groups by their endings.
    pub fn of<'a>(
        &self,
        (object, is_pickling): HistoryKey,
        histories: &[(&'a History, &'a RankSet)],
    ) -> (Vec<Group<'a>>, Circumstances) {
        let collective = self.awaited.get(&object);
        let (awaited, absent) = match (is_pickling, collective) {
            (true, _) => self.awaited_in_python(histories, collective.copied()),
            (false, Some(call)) => (call.number, call.absent.clone()),
            (false, None) => Default::default(),
        };
        let mut groups = Vec::new();
        for &(history, ranks) in histories {
            let finalized = ranks & self.finalizing;
            let elsewhere = &(&(ranks & &absent) & self.blocked) - &finalized;
            let parts = [
                (&(ranks - &finalized) - &elsewhere, None),
                (finalized, Some(Ending::Finalized)),
                (elsewhere, Some(Ending::Elsewhere)),
            ];
            let parts = parts.into_iter().filter(|(ranks, _)| !ranks.is_empty());
            groups.extend(parts.map(|(ranks, ending)| Group {
                history,
                ranks,
                ending,
            }));
        }
        let communicator = self.snapshot.objects.get(&object);
        let mut calls = histories.iter().flat_map(|(history, _)| &history.calls);
        let circumstances = Circumstances {
            awaited,
            failed: (self.failed_earlier(object, histories))
                .or(self.failed.get(&object).copied())
                .filter(|_| !is_pickling),
            has_uniform_signatures: communicator.is_some_and(|it| it.remote_group.is_none())
                && !calls.any(|it| it.call.is_on_file()),
        };
        (groups, circumstances)
    }

    /// The earliest of the latest calls whose sizes differ.
    fn failed_earlier(
        &self,
        object: CommunicatorId,
        histories: &[(&History, &RankSet)],
    ) -> Option<u64> {
        let counts = self.has_ending_rank.then_some(&self.counts)?;
        let all_made = histories.iter().map(|it| it.0.length).min()?;
        let changes = counts.changes_before(object, all_made + 1);
        let is_unequal = |&number: &u64| sizes_differ(counts, object, number, &RankSet::default());
        changes.take(MAX_EARLIER_CALLS).filter(is_unequal).last()
    }

    /// The wait-for graph knows only the sends and receives of a pickling reduction.
    fn awaited_in_python(
        &self,
        histories: &[(&History, &RankSet)],
        collective: Option<&CollectiveCall>,
    ) -> (Option<u64>, RankSet) {
        let callers = RankSet::union_of(collective.into_iter().flat_map(|it| it.calls.values()));
        let waiting = histories.iter().filter_map(|&(history, ranks)| {
            let inside = match history.call(history.length)?.is_pickling {
                true => &self.pickling,
                false => &callers,
            };
            (!(ranks & inside).is_disjoint(self.blocked)).then_some(history.length)
        });
        let awaited = waiting.max();
        let behind = histories.iter().filter(|(it, _)| Some(it.length) < awaited);
        (awaited, RankSet::union_of(behind.map(|(_, ranks)| *ranks)))
    }
}

/// Whether the members gave different sizes to a call in which all must give the same.
fn sizes_differ(
    counts: &CountComparer,
    object: CommunicatorId,
    number: u64,
    waiting: &RankSet,
) -> bool {
    let mismatch = counts.mismatch(object, number, waiting);
    mismatch.is_some_and(|it| matches!(it.disagreement, Disagreement::Common(_)))
}

/// For each object, a call under way whose sizes differ, or in which a member has met an error.
fn failed_collectives(
    snapshot: &Snapshot,
    waits: &WaitGraph,
    counts: &CountComparer,
) -> BTreeMap<CommunicatorId, u64> {
    // A member to which MPI has returned the error is no longer in the call.
    let had_other_size = |&(object, number): &(_, _), sizes: &BTreeMap<_, RankSet>| {
        sizes_differ(counts, object, number, &RankSet::union_of(sizes.values()))
    };
    let unequal =
        (waits.sizes.iter()).filter(|(call, sizes)| sizes.len() > 1 || had_other_size(call, sizes));
    let mut failed = BTreeMap::from_iter(unequal.map(|(&call, _)| call));
    let in_error = RankSet::union_of(snapshot.mpi_errors.values());
    for (record, ranks) in snapshot.records().take_while(|_| !in_error.is_empty()) {
        for operation in record
            .operations
            .iter()
            .filter(|_| !ranks.is_disjoint(&in_error))
        {
            if let OperationKind::Collective { number } = operation.kind {
                failed.insert(operation.object, number);
            }
        }
    }
    failed
}
