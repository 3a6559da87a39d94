//! Receives and messages that would match but for one field.

use foldhash::HashMap;
use serde::Serialize;
use whyhang_model::{CommunicatorId, Peer, Purpose, Queue, RankSet, Tag};

use super::pairing::Envelope;
use super::{MatchState, QueueEntry};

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

/// The messages that no receive has asked for. A send that has not arrived may be complete and
/// not know it yet, so it counts only where the receiver's queues are not all known.
pub fn unmatched<'a>(
    entries: &[QueueEntry<'a>],
    partly_read: &RankSet,
) -> Vec<(QueueEntry<'a>, Envelope)> {
    let own = entries
        .iter()
        .filter(|e| e.state != MatchState::Paired && e.message.purpose != Purpose::Collective);
    let own = own.filter_map(|entry| Some((*entry, entry.envelope()?)));
    let is_unmatched = |(entry, envelope): &(QueueEntry, Envelope)| match entry.message.queue {
        Queue::Unexpected => true,
        Queue::Send => partly_read.contains(envelope.to),
        Queue::Receive => false,
    };
    own.filter(is_unmatched).collect()
}

/// At most one for each receive, and each message stands in only one.
pub fn find<'a>(
    entries: &[QueueEntry<'a>],
    offers: &[(QueueEntry<'a>, Envelope)],
) -> Vec<NearMiss<'a>> {
    let offered: RankSet = offers.iter().map(|(_, sent)| sent.to).collect();
    let receives = || {
        let open = entries
            .iter()
            .filter(|e| e.state == MatchState::Unmatched && e.message.queue == Queue::Receive);
        let own =
            open.filter(|e| e.message.purpose != Purpose::Collective && offered.contains(e.rank));
        own.filter_map(|entry| Some((*entry, entry.envelope()?)))
    };
    if offers.is_empty() {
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
    let misses = receives().filter_map(|(receive, wanted)| {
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
            differs.then_some(NearMiss {
                difference,
                receive,
                offer,
            })
        })
    });
    misses.collect()
}
