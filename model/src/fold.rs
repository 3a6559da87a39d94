//! Folding the ranks of one host into their distinct behaviours, before anything is sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use crate::{
    Arguments, CallCounts, Communicator, CommunicatorId, FoldedPeer, MIN_CPU_TIME, Message, Peer,
    Pid, Rank, RankState, Record, SETTLE_TIME, Snapshot, UnlistedSends, Wait,
};

/// Even with no two ranks alike, this many entries and one more rank's fit a frame.
const MAX_PART_ENTRIES: u64 = 1 << 18;

/// A part of a snapshot while it is gathered rank by rank.
#[derive(Default)]
pub struct SnapshotBuilder {
    /// All but states, messages and arguments.
    pub part: Snapshot,
    states: Vec<(Rank, RankState)>,
    messages: Vec<(Rank, Vec<Message>)>,
    arguments: Vec<(Rank, Vec<Arguments>)>,
    entries: u64,
}

type Communicators = BTreeMap<CommunicatorId, Communicator>;

impl SnapshotBuilder {
    /// `objects` are those that the rank's record mentions.
    pub fn add_state(&mut self, rank: Rank, mut state: RankState, mut objects: Communicators) {
        renumber_threads(&mut state);
        if let Some(record) = &mut state.record {
            drop_idle_private_objects(record, &mut objects);
            round_standstill_down(record);
        }
        self.part.merge(Snapshot {
            objects,
            ..Snapshot::default()
        });
        let awaited = state.calls().map(|call| call.operations.len());
        let recorded = (state.record.iter()).map(|it| it.operations.len() + it.channels.len());
        self.entries += (1 + state.threads.len() + awaited.chain(recorded).sum::<usize>()) as u64;
        self.states.push((rank, state));
    }

    pub fn add_counts(&mut self, rank: Rank, counts: Vec<CallCounts>) {
        for call in counts {
            let entries = call.entries();
            let ranks = self.part.counts.entry(call).or_default();
            self.entries += if ranks.is_empty() { entries } else { 0 };
            ranks.insert(rank);
        }
    }

    pub fn add_messages(&mut self, rank: Rank, messages: Vec<Message>) {
        self.entries += messages.len() as u64;
        self.messages.push((rank, messages));
    }

    /// Says that the rank's messages lack its sends, of which `pending` are incomplete.
    pub fn add_unlisted_sends(&mut self, rank: Rank, pending: Option<u32>) {
        let ranks = self.part.unlisted_sends.entry(UnlistedSends { pending });
        ranks.or_default().insert(rank);
    }

    /// At most once for a rank, with one entry for each thread that stands in an MPI call.
    pub fn add_arguments(&mut self, rank: Rank, mut calls: Vec<Arguments>) {
        if calls.is_empty() {
            return;
        }
        calls.sort();
        self.entries += calls.len() as u64;
        self.arguments.push((rank, calls));
    }

    /// Whether further ranks should go into another part.
    pub fn is_full(&self) -> bool {
        self.entries >= MAX_PART_ENTRIES
    }

    pub fn fold(mut self) -> Snapshot {
        let states = self.states.iter();
        let forms = PeerForms::count(states.map(|(rank, state)| (*rank, state.peers())));
        for (rank, state) in self.states {
            let folded = state.map_peers(|peer| forms.fold(rank, peer));
            self.part.states.entry(folded).or_default().insert(rank);
        }
        let queues = self.messages.iter();
        let forms = PeerForms::count(queues.map(|(rank, all)| (*rank, all.iter().map(|m| m.peer))));
        for (rank, messages) in self.messages {
            let fold = |message: Message| message.with_peer(forms.fold(rank, message.peer));
            let folded = messages.into_iter().map(fold).collect();
            self.part.messages.entry(folded).or_default().insert(rank);
        }
        let calls = self.arguments.iter();
        let peers = calls.map(|(rank, all)| (*rank, all.iter().flat_map(|call| call.peers())));
        let forms = PeerForms::count(peers);
        for (rank, calls) in self.arguments {
            let fold = |call: &Arguments| call.map_peers(|peer| forms.fold(rank, peer));
            let folded = calls.iter().map(fold).collect();
            self.part.arguments.entry(folded).or_default().insert(rank);
        }
        self.part
    }
}

/// How many ranks each form of a peer would suit.
struct PeerForms {
    suited: HashMap<FoldedPeer, u32>,
    ranks: u32,
}

impl PeerForms {
    fn count(ranks: impl Iterator<Item = (Rank, impl Iterator<Item = Peer>)>) -> Self {
        let mut forms = Self {
            suited: HashMap::new(),
            ranks: 0,
        };
        for (own, peers) in ranks {
            forms.ranks += 1;
            for peer in peers.collect::<BTreeSet<_>>() {
                if let Peer::Rank(peer) = peer {
                    for form in FoldedPeer::forms(own, peer) {
                        *forms.suited.entry(form).or_default() += 1;
                    }
                }
            }
        }
        forms
    }

    fn fold(&self, own: Rank, peer: Peer) -> FoldedPeer {
        let Peer::Rank(rank) = peer else {
            return FoldedPeer::Fixed(peer);
        };
        let [offset, fixed] = FoldedPeer::forms(own, rank);
        let [by_offset, by_rank] = [offset, fixed].map(|form| self.suited[&form]);
        // Offsets also fold across hosts, so they win unless the peer is a hub. With one rank to a
        // host that cannot be seen, and rank 0 is the usual one.
        let wins = by_rank > by_offset || (by_rank == by_offset && rank == Rank(0));
        match wins && by_rank * 4 >= self.ranks {
            true => fixed,
            false => offset,
        }
    }
}

/// A report gives thread ids only for those that wait for a mutex, or hold it.
fn renumber_threads(state: &mut RankState) {
    let threads = &mut state.threads;
    if (threads.iter()).any(|thread| matches!(thread.wait, Wait::Mutex { .. })) {
        return;
    }
    threads.sort_by_key(|thread| !thread.is_main);
    let numbers: BTreeMap<_, _> = threads.iter().map(|thread| thread.tid).zip(1..).collect();
    let renumber = |tid: &mut Pid| *tid = Pid(numbers.get(tid).copied().unwrap_or(0));
    for thread in threads {
        renumber(&mut thread.tid);
        if let Wait::Join(other) | Wait::Gil(other) = &mut thread.wait {
            renumber(other);
        }
    }
}

/// `MPI_COMM_SELF` and what is made from it have another id on every rank.
fn drop_idle_private_objects(record: &mut Record, objects: &mut Communicators) {
    let pending = record.operations.iter().map(|operation| operation.object);
    let used: BTreeSet<_> = pending
        .chain(record.channels.keys().map(|(object, _)| *object))
        .collect();
    objects.retain(|id, object| {
        let keep = object.size > 1 || object.remote_group.is_some() || used.contains(id);
        if !keep {
            record.objects.remove(id);
        }
        keep
    });
}

/// Keeps of the rank's standstill just what the rule of proof asks about, and never more than was seen.
fn round_standstill_down(record: &mut Record) {
    let Some(quiet) = &mut record.quiet else {
        return;
    };
    let collectives =
        (record.operations.iter()).filter(|operation| operation.kind.collective_number().is_some());
    let steps = collectives.map(|operation| operation.collective_settle_time());
    let reached = steps
        .chain([SETTLE_TIME])
        .filter(|&step| step <= quiet.duration);
    quiet.duration = reached.max().unwrap_or_default();
    quiet.processor_time = match quiet.processor_time >= MIN_CPU_TIME {
        true => MIN_CPU_TIME,
        false => Duration::ZERO,
    };
    let mut history = record.objects.values().flat_map(|object| &object.history);
    quiet.did_io |= !history.any(|entry| entry.call.is_on_file());
}
