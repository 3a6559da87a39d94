//! Puts each rank's entries together: from its queues, its receivers' queues and its arguments.

use foldhash::HashMap;
use whyhang_model::{FoldedPeer, Message, Peer, Purpose, Queue, Rank, RankSet, Snapshot, Tag};

use super::agreement;
use super::arrivals::Arrivals;
use super::blocking::Request;
use super::communicators::Communicators;
use super::entries::{Basis, Entries, MatchState};
use super::sources::{ByRank, Call, Sources};

/// Every library returns from a standard send of this size at once.
const EAGER_BYTES: u64 = 1024;

pub struct Assembly<'a, 's> {
    pub snapshot: &'a Snapshot,
    pub sources: &'s Sources,
    pub arrivals: &'s Arrivals<'a>,
    pub communicators: &'s Communicators<'a>,
    /// The ranks whose queues are used, and those whose calls are.
    pub read: &'s RankSet,
    pub resolved: &'s RankSet,
}

#[derive(Default)]
pub struct Assembled<'a> {
    pub entries: Entries<'a>,
    /// The library counts more sends than were found.
    pub unknown_sends: RankSet,
    /// The library counts none, and some may not have reached a queue that was read.
    pub uncounted_sends: RankSet,
    /// Their queues have no probes, and their arguments do not show one wholly.
    pub unknown_probes: RankSet,
    /// They have an entry that is vague.
    pub vague: RankSet,
}

impl<'a> Assembly<'a, '_> {
    pub fn run(&self) -> Assembled<'a> {
        let (entries, ranges) = Entries::new(self.snapshot.messages.keys());
        let mut queues = ByRank::default();
        for (range, ranks) in ranges.into_iter().zip(self.snapshot.messages.values()) {
            queues.insert(&(ranks & self.read), range);
        }
        let mut all = Assembled {
            entries,
            ..Assembled::default()
        };
        let unlisted = &self.sources.unlisted & self.read;
        let do_all_listen = self.snapshot.knows_size()
            && (&self.sources.listening & self.read).len() == u64::from(self.snapshot.size);
        for rank in (0..self.read.end().max(self.resolved.end()) as u32).map(Rank) {
            all.entries.begin_rank();
            let listed = queues.get(rank);
            if let Some(listed) = listed {
                all.entries.add_listed(rank, listed.clone());
            }
            let (is_resolved, is_unlisted) =
                (self.resolved.contains(rank), unlisted.contains(rank));
            if is_unlisted || (is_resolved && listed.is_none()) {
                self.add_arrived(&mut all.entries, rank);
            }
            self.add_sizes(&mut all.entries, rank);
            let lacks_sends = |entries: &Entries| match self.sources.pending_sends.get(rank) {
                _ if !is_unlisted => listed.is_none(),
                Some(&count) => known_sends(entries, rank) < count as usize,
                None => !do_all_listen,
            };
            if is_resolved {
                let lacks_sends = lacks_sends(&all.entries);
                for call in self.sources.calls_of(rank) {
                    self.add_call(&mut all, (rank, call), lacks_sends);
                }
            }
            if is_unlisted && lacks_sends(&all.entries) {
                match self.sources.pending_sends.get(rank) {
                    Some(_) => all.unknown_sends.insert(rank),
                    None => all.uncounted_sends.insert(rank),
                }
            }
        }
        all
    }

    /// Adds the sends that wait at their receivers, but for those that the rank lists itself.
    fn add_arrived(&self, entries: &mut Entries, rank: Rank) {
        let arrived = self.arrivals.sent_by(rank);
        if arrived.is_empty() {
            return;
        }
        let key =
            |it: &Message<FoldedPeer>| (it.purpose, it.communicator, it.peer.of(rank), it.tag);
        let mut listed = HashMap::<_, u32>::default();
        for entry in entries
            .of(rank)
            .filter(|it| it.message.queue == Queue::Send)
        {
            *listed.entry(key(entry.message)).or_default() += 1;
        }
        let mut is_new = |send: &Message<FoldedPeer>| match listed.get_mut(&key(send)) {
            Some(left @ 1..) => {
                *left -= 1;
                false
            }
            _ => true,
        };
        let held = arrived.iter().filter(|it| it.message.holds_sender);
        for send in held.map(|it| it.send()).filter(&mut is_new) {
            entries.add_derived(rank, send, Basis::Receiver);
        }
        // A receiver that runs MPI and is not done with a message still needs its sender.
        let counted = self.sources.pending_sends.get(rank).copied().unwrap_or(0);
        let room = (counted as usize).saturating_sub(known_sends(entries, rank));
        let begun = (arrived.iter())
            .filter(|it| it.message.queue == Queue::Receive && self.sources.in_mpi.contains(it.to));
        for send in begun.map(|it| it.send()).filter(&mut is_new).take(room) {
            entries.add_derived(rank, send, Basis::Receiver);
        }
    }

    /// libfabric keeps no size for a send that only awaits its answer. The receiver has it.
    fn add_sizes(&self, entries: &mut Entries, rank: Rank) {
        if !entries.of(rank).any(|it| is_unsized(it.message)) {
            return;
        }
        let key =
            |it: &Message<FoldedPeer>| (it.purpose, it.communicator, it.peer.of(rank), it.tag);
        let mut sizes = HashMap::<_, Vec<_>>::default();
        let arrived = self.arrivals.sent_by(rank).iter().rev();
        for send in arrived
            .filter(|it| it.message.holds_sender)
            .map(|it| it.send())
        {
            sizes.entry(key(&send)).or_default().push(send.bytes);
        }
        for at in entries.span(rank) {
            let message = entries.get(at).message;
            let held = sizes.get_mut(&key(message)).filter(|_| is_unsized(message));
            if let Some(bytes) = held.and_then(Vec::pop) {
                entries.set_bytes(at, bytes);
            }
        }
    }

    /// Finds each of the call's requests among the rank's entries, or else adds it.
    fn add_call(&self, all: &mut Assembled, (rank, call): (Rank, &Call), lacks_sends: bool) {
        let mut has_receive = false;
        for request in &call.requests {
            let (entries, is_vague) = (&mut all.entries, request.is_vague(rank));
            let fitting = entries.span(rank).rev().filter(|&at| {
                let entry = entries.get(at);
                !matches!(entry.basis, Basis::Call { .. })
                    && request.may_be(rank, entry.message, self.communicators)
            });
            let mut fitting = fitting.peekable();
            let is_derived = |&at: &usize| entries.get(at).basis == Basis::Receiver;
            let found = match fitting.peek().is_some_and(is_derived) && is_vague {
                // Receivers do not show which send was the latest.
                true if lacks_sends && request.peer.of(rank) == Peer::Unknown => Vec::new(),
                true => Vec::from_iter(fitting),
                false => Vec::from_iter(fitting.next()),
            };
            has_receive |= request.queue == Queue::Receive && !found.is_empty();
            if found.is_empty() {
                let added = match request.queue {
                    Queue::Send => {
                        self.add_send(entries, (rank, call), request, has_receive, lacks_sends)
                    }
                    _ => self.add_receive(entries, rank, request),
                };
                has_receive |= request.queue == Queue::Receive && added.is_some();
                if let Some(at) = added.filter(|_| call.leads) {
                    entries.set_awaited(at);
                }
                if is_vague && added.is_some() {
                    all.vague.insert(rank);
                }
                if request.purpose == Purpose::Probe && (is_vague || added.is_none()) {
                    all.unknown_probes.insert(rank);
                }
            } else if call.leads {
                found.into_iter().for_each(|at| entries.set_awaited(at));
            }
        }
    }

    /// Gives the index of the entry, if the call waits for one.
    fn add_receive(&self, entries: &mut Entries, rank: Rank, request: &Request) -> Option<usize> {
        let (sources, mut message) = (self.sources, request.message());
        let is_listed = match request.purpose {
            Purpose::Probe => !sources.without_probes.contains(rank),
            _ => true,
        };
        if is_listed && self.read.contains(rank) {
            // It has left the queue. Half of an `MPI_Sendrecv` may be complete as well.
            message.matched = true;
            let is_under_way = request.purpose == Purpose::PointToPoint
                && !request.is_half
                && sources.still.contains(rank)
                && !sources.partly_read.contains(rank)
                && agreement::may_be_under_way(sources, rank, request);
            is_under_way.then_some(())?;
        }
        let basis = Basis::Call {
            is_vague: request.is_vague(rank),
            may_be_done: false,
        };
        Some(entries.add_derived(rank, message, basis))
    }

    /// Gives the index of the entry, if the call waits for one.
    fn add_send(
        &self,
        entries: &mut Entries,
        (rank, call): (Rank, &Call),
        request: &Request,
        has_receive: bool,
        lacks_sends: bool,
    ) -> Option<usize> {
        let (sources, mut message) = (self.sources, request.message());
        let (is_read, peer) = (self.read.contains(rank), request.peer.of(rank));
        let lists_sends = !sources.unlisted.contains(rank) && !sources.partly_read.contains(rank);
        if is_read && lists_sends {
            return None;
        }
        let is_heard = matches!(peer, Peer::Rank(to) if sources.listening.contains(to)
            && self.read.contains(to)
            && !sources.finalizing.contains(to));
        // With its receive pending, nothing says that the send of an `MPI_Sendrecv` is too.
        let is_doubtful = request.is_half && has_receive;
        let is_short = is_doubtful && request.bytes.is_some_and(|bytes| bytes <= EAGER_BYTES);
        let is_counted = sources.pending_sends.get(rank).is_some();
        let is_mistagged = is_doubtful && !is_read && self.is_mistagged(call, request, peer);
        let is_done = match is_read {
            true => is_doubtful && (is_short || is_heard || !is_counted || !lacks_sends),
            // In a single sample it may be on its way.
            false => {
                let has_arrived = is_short && sources.still.contains(rank) && !is_mistagged;
                has_arrived || (is_doubtful && is_heard)
            }
        };
        if is_done {
            return None;
        }
        let mut arrived = self.arrivals.sent_by(rank).iter().rev();
        let twin = arrived.find(|it| request.may_be(rank, &it.send(), self.communicators));
        let is_vague = request.is_vague(rank);
        if let Some(twin) = twin.filter(|_| !is_vague) {
            message.bytes = message.bytes.or(twin.message.bytes);
        }
        let basis = Basis::Call {
            is_vague,
            may_be_done: is_doubtful && !is_read && !is_mistagged,
        };
        let at = entries.add_derived(rank, message, basis);
        // It would be among its receiver's unexpected messages, had no receive taken it.
        if is_heard && twin.is_none() {
            entries.set_state(at, MatchState::Uncertain);
        }
        (!is_short).then_some(at)
    }

    /// Whether the peer of an `MPI_Sendrecv` wants the tag that this call wants, and is sent another.
    /// It is then at the same exchange, and has not received the message earlier.
    fn is_mistagged(&self, call: &Call, send: &Request, peer: Peer) -> bool {
        let wanted = |call: &Call| call.arguments.receive.and_then(|it| it.tag);
        let (Peer::Rank(peer), Some(own)) = (peer, wanted(call)) else {
            return false;
        };
        let mut calls = self.sources.calls_of(peer).iter();
        matches!(own, Tag::Value(_))
            && send.tag.is_some_and(|sent| sent != own)
            && calls.any(|other| wanted(other) == Some(own))
    }
}

fn known_sends(entries: &Entries, rank: Rank) -> usize {
    let sends = entries
        .of(rank)
        .filter(|it| it.message.queue == Queue::Send);
    sends.filter(|entry| !entry.is_vague()).count()
}

pub fn is_unsized(message: &Message<FoldedPeer>) -> bool {
    message.queue == Queue::Send && message.bytes.is_none()
}
