//! Pairing sends with receives by MPI's rules, one receiving rank at a time.

use std::ops::Range;

use whyhang_model::{CommunicatorId, Peer, Purpose, Queue, Rank, Tag};

use super::{MatchState, QueueEntry};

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
    /// None if the peer is unknown.
    pub fn envelope(&self) -> Option<Envelope> {
        let message = self.message;
        let (from, to) = match (message.queue, self.peer()) {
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
    fn fill(&mut self, entries: &[QueueEntry], own: Range<usize>) {
        let counterpart = |at: usize| {
            let (message, envelope) = (entries[at].message, entries[at].envelope()?);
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
}

/// `span` gives the indexes of a rank's entries.
pub fn pair(entries: &mut [QueueEntry], span: impl Fn(Rank) -> Range<usize>) {
    let mut sends = Vec::new();
    for (entry, at) in entries.iter_mut().zip(0u32..) {
        if entry.message.matched {
            entry.state = MatchState::Paired;
        }
        if let (Queue::Send, Peer::Rank(to)) = (entry.message.queue, entry.peer()) {
            sends.push((to, at));
        }
    }
    sends.sort_unstable();
    let mut inbox = Inbox::default();
    for to_one_rank in sends.chunk_by(|a, b| a.0 == b.0) {
        inbox.fill(entries, span(to_one_rank[0].0));
        for at in to_one_rank.iter().map(|&(_, at)| at as usize) {
            let (Some(sent), bytes) = (entries[at].envelope(), entries[at].message.bytes) else {
                continue;
            };
            let fitting = [sent.from, Peer::Any].map(|from| {
                [sent.tag, Tag::Any].map(|tag| Counterpart::Posted(Envelope { from, tag, ..sent }))
            });
            if inbox.take(&[Counterpart::Taking(sent)]).is_some() {
                entries[at].state = MatchState::Paired;
            } else if let Some(twin) = inbox.take(&[Counterpart::Arrived(sent, bytes)]) {
                entries[twin].state = MatchState::Announced;
            } else if let Some(receive) = inbox.take(fitting.as_flattened()) {
                (entries[at].state, entries[receive].state) =
                    (MatchState::Paired, MatchState::Paired);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use whyhang_model::{FoldedPeer, Message};

    use super::*;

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
        let entries = cases
            .iter()
            .zip(&messages)
            .map(|(case, message)| QueueEntry {
                rank: Rank(case.0),
                message,
                state: MatchState::Unmatched,
            });
        let mut entries: Vec<_> = entries.collect();
        pair(&mut entries, |rank| {
            [0..4, 4..6, 6..7][rank.index()].clone()
        });
        assert!(
            entries
                .iter()
                .map(|entry| entry.state)
                .eq(cases.map(|case| case.4))
        );
    }
}
