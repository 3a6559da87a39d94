//! Marks the entries whose counterpart may be one that is not wholly known.

use foldhash::HashSet;
use whyhang_model::{Peer, Purpose, Queue, RankSet, Tag};

use super::communicators::Communicators;
use super::entries::{Entries, MatchState, QueueEntry};

/// The sender, the receiver, the tag, and whether the communicator is the world. None fits all.
type Fields = [Option<u32>; 4];

/// Which fields are None, and whether the entry is vague.
type Shape = ([bool; 4], bool);

fn fields(entry: &QueueEntry, communicators: &Communicators) -> (Fields, Shape) {
    let (message, own) = (entry.message, Some(entry.rank.0));
    let peer = match entry.peer() {
        Peer::Rank(peer) => Some(peer.0),
        Peer::Any | Peer::Unknown => None,
    };
    let tag = match message.tag {
        Tag::Value(tag) => Some(tag.cast_unsigned()),
        Tag::Any => None,
    };
    let is_world = communicators.is_world(message.communicator).map(u32::from);
    let fields = match message.queue {
        Queue::Send => [own, peer, tag, is_world],
        _ => [peer, own, tag, is_world],
    };
    (fields, (fields.map(|it| it.is_none()), entry.is_vague()))
}

fn blank(fields: Fields, (open, _): Shape) -> Fields {
    std::array::from_fn(|at| fields[at].filter(|_| !open[at]))
}

/// A send and a receive of which one is vague, and which differ in nothing that is known.
pub fn mark_vague_pairs(entries: &mut Entries, communicators: &Communicators) {
    if !entries.iter().any(|entry| entry.is_vague()) {
        return;
    }
    let [sends, receives] = [Queue::Send, Queue::Receive].map(|queue| {
        let own = entries.indexes().map(|at| (at, entries.get(at)));
        let own = own.filter(|(_, entry)| {
            entry.message.queue == queue
                && entry.message.purpose != Purpose::Collective
                && (entry.state != MatchState::Paired || entry.is_vague() || entry.message.matched)
        });
        Vec::from_iter(own.map(|(at, entry)| (at, fields(&entry, communicators))))
    });
    for (askers, offers) in [(&sends, &receives), (&receives, &sends)] {
        // There are at most 32 shapes, and mostly one or two. Each pair of them is one join.
        let [asking, offering] =
            [askers, offers].map(|all| HashSet::from_iter(all.iter().map(|(_, it)| it.1)));
        let mut offered = HashSet::default();
        for &(_, (fields, shape)) in offers {
            let others = asking.iter().filter(|other| other.1 || shape.1);
            offered.extend(others.map(|&other| (shape, other, blank(fields, other))));
        }
        for &(at, (fields, shape)) in askers {
            let mut others = offering.iter();
            if others.any(|&other| offered.contains(&(other, shape, blank(fields, other))))
                && entries.get(at).state == MatchState::Unmatched
            {
                entries.set_state(at, MatchState::Uncertain);
            }
        }
    }
}

/// A rank that runs MPI would have taken a message that fits. In the others, a receive may have
/// one of the sends that are unknown.
pub fn mark_idle_receives(entries: &mut Entries, idle: &RankSet, senders: &RankSet) {
    for rank in idle.iter().take_while(|_| !senders.is_empty()) {
        for at in entries.span(rank) {
            let entry = entries.get(at);
            if (entry.message.queue, entry.state) == (Queue::Receive, MatchState::Unmatched)
                && !matches!(entry.peer(), Peer::Rank(peer) if !senders.contains(peer))
            {
                entries.set_state(at, MatchState::Uncertain);
            }
        }
    }
}
