//! The wait source for ranks that have no usable record, from their stacks and message queues. It
//! proves nothing, since a queue does not show a message that is still in the transport.

mod awaited;
mod collectives;
mod communicators;
mod counterparts;

use std::sync::LazyLock;

use foldhash::HashMap;
use whyhang_model::{
    CommunicatorId, Motion, MpiCall, Peer, Purpose, Queue, RankSet, Tag, ThreadState,
};

use self::awaited::Awaits;
use self::collectives::InCollectives;
use self::communicators::CommunicatorIds;
use self::counterparts::RecordedCounterparts;
use super::graph::{BlockedCall, Need, NeedKind, Proof, UnmatchedMessage, WaitGraph, WaitTarget};
use super::uncompared::Uncompared;
use super::{Evidence, calls};
use crate::messages::{MatchState, QueueEntry};

struct QueueWaits<'a, 'w> {
    evidence: &'w Evidence<'a, 'w>,
    waits: &'w mut WaitGraph<'a>,
    ids: CommunicatorIds,
    /// The group of all members of each communicator that has needed one.
    members: HashMap<CommunicatorId, WaitTarget>,
}

pub(super) fn add_waits<'a>(evidence: &Evidence<'a, '_>, waits: &mut WaitGraph<'a>) {
    let &Evidence { job, messages, .. } = evidence;
    waits.from_queues = &messages.read - &waits.from_records;
    if waits.has_records && waits.from_queues.is_empty() {
        return;
    }
    // A rank that does not run leaves what is sent to it in the transport.
    let mut stale = job.ranks_with(|thread| {
        let runs = matches!(thread.state, ThreadState::Running | ThreadState::Sleeping);
        !runs || thread.motion == Motion::Progressing
    });
    let mut finalizing = (job.leading).ranks_where(|at| at.call().is_some_and(calls::is_finalize));
    if waits.has_records {
        stale = &stale & &waits.from_queues;
        // A stack must not change whom the proof calls deadlocked.
        finalizing = &(&finalizing & &waits.from_queues) - &waits.stuck;
    }
    waits.stale = RankSet::union_of([&(&waits.stale - &waits.from_queues), &stale]);
    waits.finalizing |= &finalizing;
    waits.uncompared.extend([
        Uncompared::Datatypes,
        Uncompared::OtherThreads,
        Uncompared::Unrecorded,
    ]);

    let readable = &(&waits.from_queues - &waits.finalizing) - &stale;
    let mut source = QueueWaits {
        ids: CommunicatorIds::match_up(evidence, waits),
        members: HashMap::default(),
        evidence,
        waits,
    };
    source.add_transfers_of_recorded_ranks();
    let in_collectives = source.add_messages(&readable);
    source.add_collectives(&in_collectives, &readable);
    source.add_unmatched();
}

impl<'a> QueueWaits<'a, '_> {
    /// Adds the waits for the program's own messages, and returns the ranks that are in collectives.
    fn add_messages(&mut self, readable: &RankSet) -> InCollectives<'a> {
        static NAPPING: LazyLock<Option<MpiCall>> =
            LazyLock::new(|| MpiCall::from_symbol("MPI_Test"));
        let &Evidence { job, messages, .. } = self.evidence;
        let recorded = RecordedCounterparts::new(self.evidence, self.waits);
        let (mut in_collectives, mut awaited, mut needs) =
            (InCollectives::new(), Vec::new(), Vec::new());
        for (position, ranks) in job.leading.0.iter().filter(|(at, _)| at.is_in_mpi()) {
            let Some(call) = position.call().or(NAPPING.as_ref()) else {
                continue;
            };
            let (awaits, polls) = (Awaits::of(call), position.polls());
            for rank in (ranks & readable).iter() {
                let own =
                    (messages.of(rank).iter()).filter(|e| e.message.queue != Queue::Unexpected);
                let is_traffic = |entry: &&QueueEntry| entry.message.purpose == Purpose::Collective;
                awaits.choose(own.clone().filter(|e| !is_traffic(e)), &mut awaited);
                // Its traffic shows which communicator the collective is on.
                if !matches!(awaits, Awaits::Latest(_))
                    && let Some(entry) = own.clone().find(is_traffic)
                {
                    let id = entry.message.communicator;
                    if awaited.is_empty() {
                        let calls = in_collectives.entry(id).or_default();
                        calls.entry(call).or_default().insert(rank);
                    } else {
                        let all = self.members(id);
                        self.waits.transfers.push((rank, all));
                    }
                }
                needs.clear();
                let mut paired = 0;
                for entry in &awaited {
                    let object = || self.ids.in_graph(entry.message.communicator);
                    if entry.state == MatchState::Paired
                        || (recorded.as_ref())
                            .is_some_and(|it| it.may_match(entry, object(), self.waits))
                    {
                        paired += 1;
                        self.waits.transfers.push(match entry.peer() {
                            Peer::Rank(peer) => (rank, Some(WaitTarget::Rank(peer))),
                            _ => (rank, None),
                        });
                    } else if entry.state == MatchState::Unmatched {
                        needs.extend(self.need(call, entry));
                    }
                }
                if !needs.is_empty() {
                    self.waits.waiters.add(rank, unproven(call, polls), &needs);
                } else if paired > 0 && paired == awaited.len() {
                    self.waits.agreeing.insert(rank);
                }
            }
        }
        in_collectives
    }

    fn members(&mut self, id: CommunicatorId) -> Option<WaitTarget> {
        let communicator = self.evidence.snapshot.communicators.get(&id)?;
        let known = self.members.entry(id);
        Some(*known.or_insert_with(|| self.waits.group(communicator.members())))
    }

    fn need(&mut self, call: &MpiCall, entry: &QueueEntry) -> Option<Need<'static>> {
        let message = entry.message;
        let on = match entry.peer() {
            Peer::Rank(peer) => WaitTarget::Rank(peer),
            Peer::Any => self.members(message.communicator)?,
            Peer::Unknown => return None,
        };
        let (tag, bytes) = (message.tag, message.bytes);
        let kind = match (message.queue, on) {
            (Queue::Send, WaitTarget::Rank(to)) => NeedKind::Send {
                to,
                tag,
                bytes,
                standard: call.name() == "MPI_Send",
            },
            _ => NeedKind::Receive {
                from: entry.peer(),
                tag,
                probes: message.purpose == Purpose::Probe,
            },
        };
        Some(Need {
            kind,
            object: self.ids.in_graph(message.communicator),
            on,
            proof: Proof::None,
            site: None,
        })
    }

    /// Those between two recorded ranks are known already.
    fn add_unmatched(&mut self) {
        let recorded = &self.waits.from_records;
        for envelope in &self.evidence.messages.unmatched {
            if let (Peer::Rank(from), Tag::Value(tag)) = (envelope.from, envelope.tag)
                && !(recorded.contains(from) && recorded.contains(envelope.to))
            {
                self.waits.unmatched.push(UnmatchedMessage {
                    from,
                    to: envelope.to,
                    object: self.ids.in_graph(envelope.communicator),
                    tag,
                    site: None,
                });
            }
        }
    }
}

fn unproven(call: &MpiCall, polls: bool) -> BlockedCall<'_> {
    BlockedCall {
        thread: None,
        call: call.name(),
        any: false,
        polls,
        has_free_part: true,
        has_unknown: true,
    }
}
