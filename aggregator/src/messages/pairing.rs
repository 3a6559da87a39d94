//! Pairing sends with receives by MPI's rules, in time linear in their number.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use whyhang_protocol::{CommunicatorId, Peer, Purpose, Queue, Rank, Tag};

use super::{Entry, Fate};

/// What MPI matches on. A receive's may have wildcards.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Envelope {
    pub communicator: CommunicatorId,
    pub collective: bool,
    pub from: Peer,
    pub to: Rank,
    pub tag: Tag,
}

impl Entry<'_> {
    /// None if the peer is unknown.
    pub fn envelope(&self) -> Option<Envelope> {
        let message = self.message;
        let (from, to) = match (message.queue, message.peer) {
            (_, Peer::Unknown) | (Queue::Send, Peer::Any) => return None,
            (Queue::Send, Peer::Rank(to)) => (Peer::Rank(self.rank), to),
            (_, from) => (from, self.rank),
        };
        Some(Envelope {
            communicator: message.communicator,
            collective: message.purpose == Purpose::Collective,
            from,
            to,
            tag: message.tag,
        })
    }
}

/// The indexes of the entries of one queue that `key` accepts, oldest first.
fn index<K: Hash + Eq>(
    entries: &[Entry],
    queue: Queue,
    key: impl Fn(&Entry) -> Option<K>,
) -> HashMap<K, VecDeque<usize>> {
    let mut index = HashMap::<K, VecDeque<usize>>::new();
    for (at, entry) in entries.iter().enumerate() {
        if let Some(key) = (entry.message.queue == queue).then(|| key(entry)).flatten() {
            index.entry(key).or_default().push_back(at);
        }
    }
    index
}

pub fn pair(entries: &mut [Entry]) {
    let sized = |entry: &Entry| Some((entry.envelope()?, entry.message.bytes));
    let mut arrived = index(entries, Queue::Unexpected, sized);
    let mut taking = index(entries, Queue::Receive, |e| {
        e.envelope().filter(|_| e.message.matched)
    });
    let mut posted = index(entries, Queue::Receive, |e| {
        e.envelope().filter(|_| !e.message.matched)
    });

    for entry in entries.iter_mut().filter(|entry| entry.message.matched) {
        entry.fate = Fate::Paired;
    }
    for at in 0..entries.len() {
        let entry = entries[at];
        let Some(envelope) = entry
            .envelope()
            .filter(|_| entry.message.queue == Queue::Send)
        else {
            continue;
        };
        let first = |queue: Option<&mut VecDeque<usize>>| queue?.pop_front();
        if first(taking.get_mut(&envelope)).is_some() {
            entries[at].fate = Fate::Paired;
        } else if let Some(twin) = first(arrived.get_mut(&(envelope, entry.message.bytes))) {
            entries[twin].fate = Fate::Announced;
        } else if let Some(receive) = take_first_fitting(&mut posted, envelope) {
            (entries[at].fate, entries[receive].fate) = (Fate::Paired, Fate::Paired);
        }
    }
}

/// Of the receives that accept `sent`, the one that was posted first.
fn take_first_fitting(
    posted: &mut HashMap<Envelope, VecDeque<usize>>,
    sent: Envelope,
) -> Option<usize> {
    let patterns = [sent.from, Peer::Any]
        .map(|from| [sent.tag, Tag::Any].map(|tag| Envelope { from, tag, ..sent }));
    let heads = patterns
        .as_flattened()
        .iter()
        .filter_map(|pattern| Some((*posted.get(pattern)?.front()?, pattern)));
    let (_, pattern) = heads.min_by_key(|(at, _)| *at)?;
    posted.get_mut(pattern)?.pop_front()
}

#[cfg(test)]
mod tests {
    use whyhang_protocol::Message;

    use super::*;

    #[test]
    fn a_send_takes_the_oldest_receive_that_fits_and_no_other() {
        let (zero, one) = (Peer::Rank(Rank(0)), Peer::Rank(Rank(1)));
        let cases = [
            (0, Queue::Receive, one, Tag::Value(2), Fate::Unmatched),
            (0, Queue::Receive, Peer::Any, Tag::Value(1), Fate::Paired),
            (0, Queue::Receive, one, Tag::Value(1), Fate::Unmatched),
            (0, Queue::Unexpected, one, Tag::Value(3), Fate::Announced),
            (1, Queue::Send, zero, Tag::Value(1), Fate::Paired),
            (1, Queue::Send, zero, Tag::Value(3), Fate::Unmatched),
            (2, Queue::Send, zero, Tag::Value(2), Fate::Unmatched),
        ];
        let messages = cases.map(|(_, queue, peer, tag, _)| Message {
            queue,
            purpose: Purpose::PointToPoint,
            communicator: CommunicatorId(0),
            peer,
            tag,
            bytes: Some(4),
            matched: false,
        });
        let entries = cases.iter().zip(&messages).map(|(case, message)| Entry {
            rank: Rank(case.0),
            message,
            fate: Fate::Unmatched,
        });
        let mut entries: Vec<_> = entries.collect();
        pair(&mut entries);
        assert!(
            entries
                .iter()
                .map(|entry| entry.fate)
                .eq(cases.map(|case| case.4))
        );
    }
}
