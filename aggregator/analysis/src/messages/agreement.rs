//! Finds the ranks whose arguments and queues cannot both be right.
//!
//! Queues are read a moment after the stacks, so a request that is merely missing counts only for a
//! rank that stood still. Nothing counts in a job that runs.

use foldhash::HashMap;
use whyhang_model::{
    CommunicatorId, FoldedPeer, Message, Peer, Purpose, Queue, Rank, RankSet, Snapshot, Tag,
};

use super::arrivals::Arrivals;
use super::blocking::Request;
use super::communicators::Communicators;
use super::sources::{Call, Sources};

struct Check<'c> {
    sources: &'c Sources,
    arrivals: &'c Arrivals<'c>,
    communicators: &'c Communicators<'c>,
    /// Whether one communicator may be a part of another.
    parts: HashMap<(CommunicatorId, CommunicatorId), bool>,
}

pub fn disagreeing(
    snapshot: &Snapshot,
    sources: &Sources,
    arrivals: &Arrivals,
    communicators: &Communicators,
) -> RankSet {
    let compared = &sources.with_arguments - &sources.partly_read;
    if sources.is_running || compared.is_empty() {
        return RankSet::default();
    }
    let mut check = Check {
        sources,
        arrivals,
        communicators,
        parts: HashMap::default(),
    };
    let mut found = Vec::new();
    for (messages, ranks) in &snapshot.messages {
        found.extend((ranks & &compared).iter().filter(|&rank| {
            let mut calls = sources.calls_of(rank).iter();
            calls.any(|call| check.contradicts(rank, call, messages))
        }));
    }
    RankSet::from_iter(found)
}

/// Whether a receive that is not in its rank's queues may have left them, to take a long message.
pub fn may_be_under_way(sources: &Sources, rank: Rank, receive: &Request) -> bool {
    sources.unlisted.contains(rank)
        && match receive.peer.of(rank) {
            Peer::Rank(peer) => sources.sending.contains(peer),
            Peer::Any | Peer::Unknown => !sources.sending.is_empty(),
        }
}

impl Check<'_> {
    fn contradicts(&mut self, rank: Rank, call: &Call, listed: &[Message<FoldedPeer>]) -> bool {
        match &call.requests[..] {
            // Its message has left the queues.
            _ if call.arguments.call.name() == "MPI_Mrecv" => false,
            [] => self.has_other_traffic(rank, call, listed),
            requests => (requests.iter()).all(|request| self.lacks(rank, request, listed)),
        }
    }

    /// Whether the queues show that the request is not pending.
    fn lacks(&self, rank: Rank, request: &Request, listed: &[Message<FoldedPeer>]) -> bool {
        let (sources, is_still) = (self.sources, self.sources.still.contains(rank));
        let is_it = |message: &Message<_>| request.may_be(rank, message, self.communicators);
        if listed.iter().rev().any(is_it) {
            return false;
        }
        let is_alike = |it: &Message<_>| (it.queue, it.purpose) == (request.queue, request.purpose);
        let has_another = || listed.iter().any(is_alike);
        match (request.queue, request.purpose) {
            (Queue::Send, _) if sources.unlisted.contains(rank) => {
                // It must be one of the sends that the library counts, if all of those are known.
                let arrived = self.arrivals.sent_by(rank);
                let held = arrived.iter().filter(|it| it.message.holds_sender).count();
                let counted = sources.pending_sends.get(rank);
                counted
                    .is_some_and(|&count| count as usize == held && (held > 0 || request.is_half))
                    && is_still
                    && !arrived.iter().any(|arrival| is_it(&arrival.send()))
            }
            // A short send that waits for room in the transport may have no request.
            (Queue::Send, _) => request.is_half || has_another(),
            (_, Purpose::Probe) if sources.without_probes.contains(rank) => {
                let is_offered = |message: &Message<FoldedPeer>| {
                    (message.queue, message.purpose) == (Queue::Unexpected, Purpose::PointToPoint)
                        && message.communicator == request.communicator
                        && [Peer::Any, message.peer.of(rank)].contains(&request.peer.of(rank))
                        && [Some(Tag::Any), Some(message.tag)].contains(&request.tag)
                };
                is_still && !request.is_vague(rank) && listed.iter().any(is_offered)
            }
            // A library may probe again and again, with no request in between.
            (_, Purpose::Probe) => has_another(),
            _ => !may_be_under_way(sources, rank, request) && (is_still || has_another()),
        }
    }

    /// Whether the rank has the traffic of a collective, and none that its call could have made.
    fn has_other_traffic(
        &mut self,
        rank: Rank,
        call: &Call,
        listed: &[Message<FoldedPeer>],
    ) -> bool {
        let communicators = self.communicators;
        let given = communicators.id_of(call.arguments.communicator);
        let traffic = (listed.iter())
            .filter(|it| it.purpose == Purpose::Collective && it.queue != Queue::Unexpected);
        let mut traffic = traffic.map(|message| message.communicator).peekable();
        super::collectives::is_blocking(&call.arguments.call)
            && self.sources.still.contains(rank)
            && traffic.peek().is_some()
            && !traffic.any(|used| {
                let is_part = || communicators.may_be_part_of(used, given);
                used == given || *self.parts.entry((used, given)).or_insert_with(is_part)
            })
    }
}
