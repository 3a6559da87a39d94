//! Receives and messages that would match but for one field.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::Serialize;
use whyhang_model::{CommunicatorId, Peer, Purpose, Queue, RankSet, Tag};

use super::entries::{Basis, Entries, MatchState, QueueEntry};
use super::pairing::Envelope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Difference {
    Tag,
    Communicator,
}

pub struct NearMiss<'a> {
    pub difference: Difference,
    pub receive: QueueEntry<'a>,
    /// A pending send, or a message that has arrived.
    pub offer: QueueEntry<'a>,
}

impl NearMiss<'_> {
    pub fn sender(&self) -> Peer {
        self.offer
            .envelope()
            .map_or(Peer::Unknown, |envelope| envelope.from)
    }
}

impl Difference {
    /// The envelope with this field made the same for all.
    fn blank(self, envelope: Envelope) -> (Self, Envelope) {
        let mut blanked = envelope;
        match self {
            Self::Tag => blanked.tag = Tag::Any,
            Self::Communicator => blanked.communicator = CommunicatorId(0),
        }
        (self, blanked)
    }
}

const DIFFERENCES: [Difference; 2] = [Difference::Tag, Difference::Communicator];
/// Each receive may be compared with each of so many.
const FEW_OFFERS: usize = 32;

/// The messages that no receive has asked for. A send that has not arrived may be complete and
/// not know it yet, so it counts only where the receiver's queues are not all known.
/// Each comes with its entry's index.
pub fn unmatched(entries: &Entries, partly_read: &RankSet) -> Vec<(usize, Envelope)> {
    let own = entries.iter().enumerate().filter(|(_, entry)| {
        matches!(entry.state, MatchState::Unmatched | MatchState::Announced)
            && entry.message.purpose != Purpose::Collective
    });
    let unmatched = own.filter_map(|(at, entry)| {
        let is_unmatched = match (entry.message.queue, entry.peer()) {
            (Queue::Unexpected, _) => true,
            // One that its receiver shows is there already, as unexpected.
            (Queue::Send, Peer::Rank(to)) => {
                partly_read.contains(to) && entry.basis != Basis::Receiver && !entry.may_be_done()
            }
            _ => false,
        };
        Some((at, is_unmatched.then(|| entry.envelope())??))
    });
    unmatched.collect()
}

/// At most one for each receive, and each message stands in only one. Gives the indexes of both.
pub fn find(entries: &Entries, offers: &[(usize, Envelope)]) -> Vec<(Difference, [usize; 2])> {
    let mut offers = Cow::Borrowed(offers);
    if !offers.is_sorted_by_key(|(_, sent)| sent.to) {
        offers.to_mut().sort_by_key(|(_, sent)| sent.to);
    }
    let by_receiver = offers.chunk_by(|a, b| a.1.to == b.1.to);
    by_receiver
        .flat_map(|it| at_one_receiver(entries, it))
        .collect()
}

fn at_one_receiver(
    entries: &Entries,
    offers: &[(usize, Envelope)],
) -> Vec<(Difference, [usize; 2])> {
    let receives = || {
        let own = entries.span(offers[0].1.to).map(|at| (at, entries.get(at)));
        let own = own.filter(|(_, entry)| {
            (entry.state, entry.message.queue) == (MatchState::Unmatched, Queue::Receive)
                && entry.message.purpose != Purpose::Collective
        });
        own.filter_map(|(at, entry)| Some((at, entry.envelope()?)))
    };

    // In a halo exchange, a rank mostly waits for some neighbours and has messages from the others.
    let names_a_sender = |(_, wanted): (usize, Envelope)| {
        wanted.from == Peer::Any || offers.iter().any(|(_, sent)| sent.from == wanted.from)
    };
    if offers.len() <= FEW_OFFERS && !receives().any(names_a_sender) {
        return Vec::new();
    }

    let wanted =
        receives().flat_map(|(_, envelope)| DIFFERENCES.map(|field| field.blank(envelope)));
    let mut candidates: HashMap<_, Vec<usize>> = wanted.map(|key| (key, Vec::new())).collect();
    for (at, (_, sent)) in offers.iter().enumerate().rev() {
        let fitting = [
            (Difference::Tag, sent.from, sent.tag),
            (Difference::Tag, Peer::Any, sent.tag),
            (Difference::Communicator, sent.from, sent.tag),
            (Difference::Communicator, sent.from, Tag::Any),
            (Difference::Communicator, Peer::Any, sent.tag),
            (Difference::Communicator, Peer::Any, Tag::Any),
        ];
        for (field, from, tag) in fitting {
            if let Some(list) = candidates.get_mut(&field.blank(Envelope { from, tag, ..*sent })) {
                list.push(at);
            }
        }
    }

    let mut taken = vec![false; offers.len()];
    // A receive that names the sender is the nearer miss, wherever the library has listed it.
    let from_any = |is_any| receives().filter(move |(_, it)| (it.from == Peer::Any) == is_any);
    let misses = from_any(false)
        .chain(from_any(true))
        .filter_map(|(receive, wanted)| {
            DIFFERENCES.into_iter().find_map(|difference| {
                let list = candidates.get_mut(&difference.blank(wanted))?;
                let at = std::iter::from_fn(|| list.pop()).find(|&at| !taken[at])?;
                taken[at] = true;
                let (offer, sent) = offers[at];
                // Queues are read one after another, so a fitting pair may be caught before it meets.
                let differs = match difference {
                    Difference::Tag => wanted.tag != Tag::Any && wanted.tag != sent.tag,
                    Difference::Communicator => wanted.communicator != sent.communicator,
                };
                differs.then_some((difference, [receive, offer]))
            })
        });
    let mut misses = Vec::from_iter(misses);
    misses.sort_by_key(|(_, [receive, _])| *receive);
    misses
}
