//! The sends that a rank's queues lack, as their receivers' queues show them.

use whyhang_model::{FoldedPeer, Message, Peer, Queue, Rank, RankSet, Snapshot};

/// An unexpected message, or a receive that has begun to take one.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub from: Rank,
    pub to: Rank,
    pub message: &'a Message<FoldedPeer>,
}

impl Arrival<'_> {
    /// As its sender would list it.
    pub fn send(&self) -> Message<FoldedPeer> {
        let [peer, _] = FoldedPeer::forms(self.from, self.to);
        Message {
            queue: Queue::Send,
            peer,
            matched: false,
            holds_sender: false,
            ..*self.message
        }
    }
}

/// By sender, then by receiver, and then in the order of arrival.
pub struct Arrivals<'a>(Vec<Arrival<'a>>);

impl<'a> Arrivals<'a> {
    pub fn new(snapshot: &'a Snapshot, senders: &RankSet) -> Self {
        let mut all = Vec::new();
        for (messages, ranks) in snapshot.messages.iter().filter(|_| !senders.is_empty()) {
            let arrived = messages.iter().filter(|message| match message.queue {
                Queue::Unexpected => true,
                Queue::Receive => message.matched,
                Queue::Send => false,
            });
            for message in arrived {
                all.extend(ranks.iter().filter_map(|to| match message.peer.of(to) {
                    Peer::Rank(from) if senders.contains(from) => {
                        Some(Arrival { from, to, message })
                    }
                    _ => None,
                }));
            }
        }
        all.sort_by_key(|arrival| (arrival.from, arrival.to));
        Self(all)
    }

    pub fn drop_receivers(&mut self, ranks: &RankSet) {
        self.0.retain(|arrival| !ranks.contains(arrival.to));
    }

    pub fn sent_by(&self, rank: Rank) -> &[Arrival<'a>] {
        let rest = &self.0[self.0.partition_point(|arrival| arrival.from < rank)..];
        &rest[..rest.partition_point(|arrival| arrival.from == rank)]
    }
}
