//! What a snapshot from a file or another host must satisfy before it is diagnosed.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::Check;
use crate::{CallLog, FoldedPeer, History, MAX_RANKS, OperationKind, RankSet, RankState, Snapshot};

/// A few bytes can say that a million ranks each have a thousand messages, and the diagnosis
/// visits every one. Threads, operations, channels and messages count, and so do the members of
/// each communicator and of each pending collective.
pub const MAX_EXPANDED_ENTRIES: u64 = 1 << 27;

impl Snapshot {
    /// Whether every set of ranks is filled and lies within the job, no rank has two states or two
    /// sets of queues or arguments, and all ranks together have at most [`MAX_EXPANDED_ENTRIES`].
    pub fn is_consistent(&self) -> bool {
        let is_inside = |set: &RankSet| set.last().is_some_and(|rank| rank.0 < self.size);
        let mut sets = (self.hosts.values())
            .chain(self.silent_hosts.values().filter(|set| !set.is_empty()))
            .chain(self.threads.values())
            .chain(self.states.values())
            .chain(self.messages.values())
            .chain(self.unlisted_sends.values())
            .chain(self.arguments.values())
            .chain(self.histories.values())
            .chain(self.counts.values())
            .chain(self.mpi_errors.values())
            .chain(self.earlier_failures.values())
            .chain(self.outside_waits.values())
            .chain(self.repetitions.values())
            .chain(self.decisions.values().flat_map(|it| it.values.values()))
            .chain(self.collectives.rank_sets())
            .chain((self.check.iter().flat_map(Check::checked_calls)).map(|call| &call.ranks))
            .chain(self.gpus.waves.values())
            .chain(self.gpus.tables.values())
            .chain(self.exit.iter().flat_map(|exit| exit.ranks.values()))
            .chain((self.exit.iter().map(|exit| &exit.first)).filter(|set| !set.is_empty()))
            .chain(self.exit.iter().flat_map(|exit| exit.statuses.values()))
            .chain(self.gaps.values());
        self.size <= MAX_RANKS
            && sets.all(is_inside)
            && self.histories.keys().all(History::is_consistent)
            && self.collectives.logs.keys().all(CallLog::is_consistent)
            && self.expanded_entries() <= MAX_EXPANDED_ENTRIES
            && are_disjoint(&self.states)
            && are_disjoint(&self.messages)
            && are_disjoint(&self.unlisted_sends)
            && are_disjoint(&self.arguments)
    }

    fn expanded_entries(&self) -> u64 {
        let states = (self.states.iter()).map(|(state, ranks)| (state.entries(), ranks));
        let queues = (self.messages.iter()).map(|(all, ranks)| (1 + all.len() as u64, ranks));
        let calls = (self.arguments.iter()).map(|(all, ranks)| (1 + 2 * all.len() as u64, ranks));
        let own = (states.chain(queues).chain(calls))
            .map(|(each, ranks)| each.saturating_mul(ranks.len()));
        // Only the members that were read are visited.
        let read = total(&self.states)
            .max(total(&self.messages))
            .max(total(&self.arguments));
        let operations = self.records().flat_map(|(record, _)| &record.operations);
        let collectives = operations.filter_map(|operation| match operation.kind {
            OperationKind::Collective { number } => Some((operation.object, number)),
            _ => None,
        });
        let collectives = BTreeSet::from_iter(collectives).into_iter();
        let shared = (self.objects.values().chain(self.communicators.values()))
            .chain(collectives.filter_map(|(object, _)| self.objects.get(&object)));
        let members = shared.map(|communicator| {
            let remote = communicator.remote_group.as_ref().map_or(0, RankSet::len);
            read.min(communicator.group.len() + remote)
        });
        own.chain(members).fold(0, u64::saturating_add)
    }
}

impl RankState<FoldedPeer> {
    fn entries(&self) -> u64 {
        let awaited = self.calls().map(|call| call.operations.len());
        let recorded = (self.record.iter()).map(|all| all.operations.len() + all.channels.len());
        (1 + self.threads.len() + awaited.chain(recorded).sum::<usize>()) as u64
    }
}

fn total<K>(behaviours: &BTreeMap<K, RankSet>) -> u64 {
    behaviours.values().map(RankSet::len).sum()
}

fn are_disjoint<K>(behaviours: &BTreeMap<K, RankSet>) -> bool {
    RankSet::union_of(behaviours.values()).len() == total(behaviours)
}
