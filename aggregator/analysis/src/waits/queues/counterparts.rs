//! Pairs a message in one rank's queues with an operation in another's record. Without this, the
//! two ends of a transfer that is under way would seem to wait for each other.

use std::collections::BTreeMap;

use foldhash::HashMap;
use whyhang_model::{CommunicatorId, OperationKind, Peer, Purpose, Queue, Rank, Tag};

use super::QueueWaits;
use crate::messages::QueueEntry;
use crate::waits::Evidence;
use crate::waits::graph::{NeedKind, WaitGraph, WaitTarget};
use crate::waits::states::Operation;

/// The pending operations of the ranks that have a record, but whose queues are unknown, or
/// lack some.
pub struct RecordedCounterparts<'a> {
    /// By the rank that they name, each with its own rank.
    by_peer: HashMap<Rank, Vec<(Rank, &'a Operation)>>,
    /// The receives from any sender, by their own rank.
    wildcards: HashMap<Rank, Vec<(Rank, &'a Operation)>>,
}

impl<'a> RecordedCounterparts<'a> {
    /// None in a job without records.
    pub fn new(evidence: &Evidence<'a, '_>, waits: &WaitGraph) -> Option<Self> {
        waits.has_records.then_some(())?;
        let (mut by_peer, mut wildcards) = (
            HashMap::<_, Vec<_>>::default(),
            HashMap::<_, Vec<_>>::default(),
        );
        let known = &evidence.messages.read - &evidence.messages.with_unknown_requests;
        for (class, record) in evidence.states.recorded() {
            for rank in (class.ranks - &known).iter() {
                for operation in &record.operations {
                    let list = match (queue_of(operation), operation.peer.of(rank)) {
                        (Some(_), Peer::Rank(peer)) if waits.from_queues.contains(peer) => {
                            by_peer.entry(peer)
                        }
                        (Some(Queue::Receive), Peer::Any) => wildcards.entry(rank),
                        _ => continue,
                    };
                    list.or_default().push((rank, operation));
                }
            }
        }
        Some(Self { by_peer, wildcards })
    }

    /// `object` is the entry's communicator, by its id in the graph.
    pub fn may_match(&self, entry: &QueueEntry, object: CommunicatorId, waits: &WaitGraph) -> bool {
        let (message, peer) = (entry.message, entry.peer());
        let wildcards = match peer {
            Peer::Rank(peer) => self.wildcards.get(&peer),
            _ => None,
        };
        let mut candidates = self
            .by_peer
            .get(&entry.rank)
            .into_iter()
            .chain(wildcards)
            .flatten();
        candidates.any(|&(rank, operation)| {
            (peer == Peer::Rank(rank) || peer == Peer::Any)
                && queue_of(operation) != Some(message.queue)
                && may_fit(
                    waits,
                    (operation.object, operation.tag),
                    (object, message.tag),
                )
        })
    }
}

impl QueueWaits<'_, '_> {
    /// The other direction: what a recorded rank waits for may be pending in its peer's queues,
    /// whether or not the peer waits for that.
    pub(super) fn add_transfers_of_recorded_ranks(&mut self) {
        let (messages, waits) = (self.evidence.messages, &*self.waits);
        if !waits.has_records {
            return;
        }
        let is_own = |entry: &QueueEntry| {
            entry.message.purpose != Purpose::Collective && waits.from_queues.contains(entry.rank)
        };
        let mut sends = HashMap::<_, Vec<_>>::default();
        let mut unaddressed = BTreeMap::new();
        for entry in messages.entries.iter().filter(is_own) {
            match (entry.message.queue, entry.peer()) {
                (Queue::Send, Peer::Rank(to)) => sends.entry(to).or_default().push(entry),
                (Queue::Send, _) if entry.is_vague() => drop(unaddressed.insert(entry.rank, entry)),
                _ => {}
            }
        }
        let mut transfers = Vec::new();
        for (rank, _, need) in waits.waiters.needs_of(&waits.from_records) {
            let fits = |entry: &QueueEntry, tag| {
                let object = self.ids.in_graph(entry.message.communicator);
                may_fit(waits, (need.object, tag), (object, entry.message.tag))
            };
            let counterpart = match need.kind {
                NeedKind::Receive { from, tag, .. } => {
                    let vague = match from {
                        Peer::Rank(from) => unaddressed.get(&from),
                        _ => unaddressed.values().next(),
                    };
                    let offers = sends.get(&rank).into_iter().flatten().chain(vague);
                    offers.copied().find(|entry| {
                        [Peer::Any, Peer::Rank(entry.rank)].contains(&from) && fits(entry, tag)
                    })
                }
                NeedKind::Send {
                    to: Peer::Rank(to),
                    tag,
                    ..
                } => messages.entries.of(to).filter(is_own).find(|entry| {
                    (entry.message.queue, entry.message.purpose)
                        == (Queue::Receive, Purpose::PointToPoint)
                        && ([Peer::Any, Peer::Rank(rank)].contains(&entry.peer())
                            || (entry.is_vague() && entry.peer() == Peer::Unknown))
                        && fits(entry, tag)
                }),
                NeedKind::Send { .. }
                | NeedKind::Collective { .. }
                | NeedKind::Lock { .. }
                | NeedKind::Partition { .. } => None,
            };
            transfers.extend(counterpart.map(|entry| (rank, Some(WaitTarget::Rank(entry.rank)))));
        }
        self.waits.transfers.extend(transfers);
    }
}

/// Whether the communicators and tags of two operations allow them to match.
fn may_fit(waits: &WaitGraph, one: (CommunicatorId, Tag), other: (CommunicatorId, Tag)) -> bool {
    (one.0 == other.0 || waits.may_be_aliases(one.0, other.0))
        && (one.1 == other.1 || [one.1, other.1].contains(&Tag::Any))
}

fn queue_of(operation: &Operation) -> Option<Queue> {
    match operation.kind {
        OperationKind::Send { .. } => Some(Queue::Send),
        OperationKind::Receive { .. } | OperationKind::Probe => Some(Queue::Receive),
        _ => None,
    }
}
