//! Pairing sends with receives by MPI's rules, one receiving rank at a time.

use std::ops::Range;

use whyhang_model::{CommunicatorId, Peer, Purpose, Queue, Rank, Tag};

use super::entries::{Entries, MatchState, QueueEntry};

/// What MPI matches on. A receive's may have wildcards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Envelope {
    pub communicator: CommunicatorId,
    pub collective: bool,
    pub from: Peer,
    pub to: Rank,
    pub tag: Tag,
}

impl QueueEntry<'_> {
    /// None if some of it is unknown.
    pub fn envelope(&self) -> Option<Envelope> {
        let message = self.message;
        let (from, to) = match (message.queue, self.peer()) {
            _ if self.is_vague() => return None,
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

/// What a send may meet at its receiver.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Counterpart {
    /// A receive that MPI has matched already.
    Taking(Envelope),
    /// The send's own header, with its size.
    Arrived(Envelope, Option<u64>),
    Posted(Envelope),
}

/// One rank's counterparts.
#[derive(Default)]
struct Inbox {
    /// With the indexes of their entries. Sorted, so that of equal ones the oldest is first.
    all: Vec<(Counterpart, usize)>,
    /// At the first of each run of equal ones, how many of them are used up.
    used: Vec<usize>,
}

impl Inbox {
    fn fill(&mut self, entries: &Entries, own: Range<usize>) {
        let counterpart = |at: usize| {
            let entry = entries.get(at);
            let (message, envelope) = (entry.message, entry.envelope()?);
            let kind = match message.queue {
                Queue::Send => return None,
                Queue::Unexpected => Counterpart::Arrived(envelope, message.bytes),
                Queue::Receive if message.matched => Counterpart::Taking(envelope),
                Queue::Receive => Counterpart::Posted(envelope),
            };
            Some((kind, at))
        };
        self.all.clear();
        self.all.extend(own.filter_map(counterpart));
        self.all.sort_unstable();
        self.used.clear();
        self.used.resize(self.all.len(), 0);
    }

    /// Uses up the oldest that is any of `wanted`, and gives its entry's index.
    fn take(&mut self, wanted: &[Counterpart]) -> Option<usize> {
        let heads = wanted.iter().filter_map(|wanted| {
            let run = self.all.partition_point(|(kind, _)| kind < wanted);
            let (kind, at) = self.all.get(run + self.used.get(run)?)?;
            (kind == wanted).then_some((*at, run))
        });
        let (at, run) = heads.min()?;
        self.used[run] += 1;
        Some(at)
    }

    /// The same for a send's own header. Either end may not know the size.
    fn take_arrived(&mut self, sent: Envelope, bytes: Option<u64>) -> Option<usize> {
        let size = bytes.or_else(|| {
            let longest = Counterpart::Arrived(sent, Some(u64::MAX));
            let end = self.all.partition_point(|(kind, _)| *kind <= longest);
            match self.all.get(end.checked_sub(1)?)?.0 {
                Counterpart::Arrived(envelope, size) if envelope == sent => size,
                _ => None,
            }
        });
        self.take(&[size, None].map(|size| Counterpart::Arrived(sent, size)))
    }
}

pub fn pair(entries: &mut Entries) {
    let mut sends = Vec::new();
    for at in entries.indexes() {
        let entry = entries.get(at);
        if let (Queue::Send, Peer::Rank(to)) = (entry.message.queue, entry.peer()) {
            sends.push((to, at as u32));
        }
        if entry.message.matched {
            entries.set_state(at, MatchState::Paired);
        }
    }
    sends.sort_unstable();
    let mut inbox = Inbox::default();
    for to_one_rank in sends.chunk_by(|a, b| a.0 == b.0) {
        inbox.fill(entries, entries.span(to_one_rank[0].0));
        for at in to_one_rank.iter().map(|&(_, at)| at as usize) {
            let send = entries.get(at);
            let (Some(sent), bytes) = (send.envelope(), send.message.bytes) else {
                continue;
            };
            let fitting = [sent.from, Peer::Any].map(|from| {
                [sent.tag, Tag::Any].map(|tag| Counterpart::Posted(Envelope { from, tag, ..sent }))
            });
            if inbox.take(&[Counterpart::Taking(sent)]).is_some() {
                entries.set_state(at, MatchState::Paired);
            } else if let Some(twin) = inbox.take_arrived(sent, bytes) {
                entries.set_state(twin, MatchState::Announced);
            } else if let Some(receive) = inbox.take(fitting.as_flattened()) {
                entries.set_state(at, MatchState::Paired);
                entries.set_state(receive, MatchState::Paired);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use whyhang_model::{FoldedPeer, Message};

    use super::*;
    use crate::messages::Basis;

    #[test]
    fn a_send_takes_the_oldest_receive_that_fits_and_no_other() {
        let (zero, one) = (Peer::Rank(Rank(0)), Peer::Rank(Rank(1)));
        let cases = [
            (0, Queue::Receive, one, Tag::Value(2), MatchState::Unmatched),
            (
                0,
                Queue::Receive,
                Peer::Any,
                Tag::Value(1),
                MatchState::Paired,
            ),
            (0, Queue::Receive, one, Tag::Value(1), MatchState::Unmatched),
            (
                0,
                Queue::Unexpected,
                one,
                Tag::Value(3),
                MatchState::Announced,
            ),
            (1, Queue::Send, zero, Tag::Value(1), MatchState::Paired),
            (1, Queue::Send, zero, Tag::Value(3), MatchState::Unmatched),
            (2, Queue::Send, zero, Tag::Value(2), MatchState::Unmatched),
        ];
        let messages = cases.map(|(_, queue, peer, tag, _)| Message {
            queue,
            purpose: Purpose::PointToPoint,
            communicator: CommunicatorId(0),
            peer: FoldedPeer::Fixed(peer),
            tag,
            bytes: Some(4),
            matched: false,
            holds_sender: false,
        });
        let mut entries = Entries::default();
        for rank in 0..3 {
            entries.begin_rank();
            for (_, &message) in cases.iter().zip(&messages).filter(|it| it.0.0 == rank) {
                entries.add_derived(Rank(rank), message, Basis::Queue);
            }
        }
        pair(&mut entries);
        let states = entries.iter().map(|entry| entry.state);
        assert!(states.eq(cases.map(|case| case.4)));
    }
}
