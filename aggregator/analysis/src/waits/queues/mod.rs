//! The wait source for ranks that have no usable record, from their stacks, their message queues
//! and the arguments of their calls. It proves nothing, since none of these shows a message that is
//! still in the transport.

mod awaited;
mod collectives;
mod communicators;
mod counterparts;
mod roots;

use std::sync::LazyLock;

use foldhash::HashMap;
use whyhang_model::gap::QueueReason;
use whyhang_model::{
    CommunicatorId, Motion, MpiCall, Peer, Purpose, Queue, Rank, RankSet, Tag, ThreadState,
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
    /// All ranks, if a call whose peer is unknown can be said to wait for one of them.
    anybody: Option<WaitTarget>,
}

pub(super) fn add_waits<'a>(evidence: &Evidence<'a, '_>, waits: &mut WaitGraph<'a>) {
    let &Evidence { job, messages, .. } = evidence;
    waits.from_arguments = &(&messages.resolved - &messages.read) - &waits.from_records;
    waits.from_queues = &messages.read - &waits.from_records;
    waits.from_queues |= &waits.from_arguments;
    if waits.has_records && waits.from_queues.is_empty() {
        return;
    }
    // A rank that does not run leaves what is sent to it in the transport.
    let mut stale = job.ranks_with(|thread| {
        let runs = matches!(thread.state, ThreadState::Running | ThreadState::Sleeping);
        !runs || thread.motion == Motion::Progressing
    });
    for (gap, ranks) in &evidence.snapshot.gaps {
        if gap.reason == QueueReason::KeptChanging.into() {
            stale |= ranks;
        }
    }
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
        anybody: are_all_alike(evidence, &readable).then(|| waits.group(readable.clone())),
        evidence,
        waits,
    };
    source.add_transfers_of_recorded_ranks();
    let in_collectives = source.add_messages(&readable);
    source.add_collectives(&in_collectives, &readable);
    source.add_unmatched();
}

/// Whether every rank sends, or every rank receives, and none stands out. Whichever their peers are,
/// they wait for each other, and nobody is blamed who would not be otherwise.
fn are_all_alike(&Evidence { snapshot, job, .. }: &Evidence, readable: &RankSet) -> bool {
    let mut groups = job
        .leading
        .0
        .iter()
        .map(|(at, ranks)| (at.call(), ranks.len()));
    let Some(first @ (Some(call), _)) = groups.next() else {
        return false;
    };
    snapshot.knows_size()
        && readable.len() == u64::from(snapshot.size)
        && matches!(Awaits::of(call), Awaits::Own([_]))
        && groups.all(|group| group == first)
}

impl<'a> QueueWaits<'a, '_> {
    /// Adds the waits for the program's own messages, and returns the ranks that are in collectives.
    fn add_messages(&mut self, readable: &RankSet) -> InCollectives<'a> {
        static NAPPING: LazyLock<Option<MpiCall>> =
            LazyLock::new(|| MpiCall::from_symbol("MPI_Test"));
        let &Evidence { job, messages, .. } = self.evidence;
        let recorded = RecordedCounterparts::new(self.evidence, self.waits);
        let mut in_collectives = self.collectives_by_arguments(readable);
        let placed = RankSet::union_of(in_collectives.values().flat_map(|calls| calls.values()));
        let (unplaced, mut awaited, mut needs) = (readable - &placed, Vec::new(), Vec::new());
        for (position, ranks) in job.leading.0.iter().filter(|(at, _)| at.is_in_mpi()) {
            let Some(call) = position.call().or(NAPPING.as_ref()) else {
                continue;
            };
            let (awaits, polls) = (Awaits::of(call), position.polls());
            for rank in (ranks & &unplaced).iter() {
                awaits.choose(messages, rank, &mut awaited);
                let is_traffic = |entry: &QueueEntry| {
                    entry.message.purpose == Purpose::Collective
                        && entry.message.queue != Queue::Unexpected
                };
                // Its traffic shows which communicator the collective is on.
                if !matches!(awaits, Awaits::Own(_))
                    && let Some(entry) = messages.entries.of(rank).find(is_traffic)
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
                if self.may_have_served_leaver(rank, &awaited) {
                    continue;
                }
                let has_unknown =
                    matches!(awaits, Awaits::All) && messages.with_unknown_requests.contains(rank);
                self.waits
                    .transfers
                    .extend(has_unknown.then_some((rank, None)));
                needs.clear();
                let mut paired = 0;
                for entry in &awaited {
                    let object = || self.ids.in_graph(entry.message.communicator);
                    let is_paired = entry.state == MatchState::Paired
                        || (recorded.as_ref())
                            .is_some_and(|it| it.may_match(entry, object(), self.waits));
                    if is_paired || entry.state == MatchState::Uncertain {
                        paired += usize::from(is_paired && !entry.is_vague());
                        self.waits.transfers.push(match entry.peer() {
                            Peer::Rank(peer) => (rank, Some(WaitTarget::Rank(peer))),
                            _ => (rank, None),
                        });
                    } else if entry.state == MatchState::Unmatched {
                        match self.need(call, entry) {
                            Some(need) => needs.push(need),
                            None if entry.is_vague() => self.waits.transfers.push((rank, None)),
                            None => {}
                        }
                    }
                }
                if !needs.is_empty() {
                    self.waits.waiters.add(rank, unproven(call, polls), &needs);
                } else if paired > 0 && paired == awaited.len() && !has_unknown {
                    self.waits.agreeing.insert(rank);
                }
            }
        }
        in_collectives
    }

    /// Arguments do not show which half of an `MPI_Sendrecv` is complete, and the peer of that half
    /// has every right to be in `MPI_Finalize`.
    fn may_have_served_leaver(&self, rank: Rank, awaited: &[QueueEntry]) -> bool {
        let has_left = |entry: &QueueEntry| matches!(entry.peer(), Peer::Rank(peer) if self.waits.finalizing.contains(peer));
        matches!(awaited, [one, other] if one.peer() != other.peer()
            && (has_left(one) || has_left(other))
            && self.waits.from_arguments.contains(rank))
    }

    fn members(&mut self, id: CommunicatorId) -> Option<WaitTarget> {
        let communicator = self.evidence.messages.communicators.all.get(&id)?;
        let known = self.members.entry(id);
        Some(*known.or_insert_with(|| self.waits.group(communicator.members())))
    }

    fn need(&mut self, call: &MpiCall, entry: &QueueEntry) -> Option<Need<'static>> {
        let (message, anybody) = (entry.message, self.anybody.filter(|_| entry.is_vague()));
        let on = match entry.peer() {
            Peer::Rank(peer) => WaitTarget::Rank(peer),
            Peer::Any => self.members(message.communicator).or(anybody)?,
            Peer::Unknown => anybody?,
        };
        let (tag, bytes) = (message.tag, message.bytes);
        let kind = match message.queue {
            Queue::Send => NeedKind::Send {
                to: entry.peer(),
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
            is_vague: entry.is_vague(),
        })
    }

    /// Those between two recorded ranks are known already.
    fn add_unmatched(&mut self) {
        let recorded = &self.waits.from_records;
        for envelope in &self.evidence.messages.unmatched {
            if let (Peer::Rank(from), Tag::Value(tag)) = (envelope.from, envelope.tag)
                && !(recorded.contains(from) && recorded.contains(envelope.to))
            {
                self.waits.unmatched_in_queues.push(UnmatchedMessage {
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
