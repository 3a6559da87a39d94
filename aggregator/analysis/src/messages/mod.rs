//! What the queues of all ranks say when they are put together.

pub mod fold;
pub mod names;
mod near_miss;
mod pairing;
pub mod words;

use std::ops::Range;

pub use near_miss::{Difference, NearMiss};
pub use pairing::Envelope;
use whyhang_model::{CommunicatorId, FoldedPeer, GapKind, Message, Peer, Rank, RankSet, Snapshot};

use self::names::ObjectNames;

#[derive(Clone, Copy)]
pub struct QueueEntry<'a> {
    pub rank: Rank,
    pub message: &'a Message<FoldedPeer>,
    pub state: MatchState,
}

impl QueueEntry<'_> {
    pub fn peer(&self) -> Peer {
        self.message.peer.of(self.rank)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchState {
    /// No counterpart is pending, as far as the queues were read.
    Unmatched,
    /// An unexpected message whose send is still pending, and stands for it.
    Announced,
    /// A send and a receive that fit each other.
    Paired,
}

pub struct Messages<'a> {
    /// The ranks whose queues are known.
    pub read: RankSet,
    /// In the order of their ranks.
    pub entries: Vec<QueueEntry<'a>>,
    /// Where each rank's entries begin, and then where the last rank's end.
    starts: Vec<u32>,
    pub near_misses: Vec<NearMiss<'a>>,
    pub unmatched: Vec<Envelope>,
    pub names: ObjectNames,
}

impl<'a> Messages<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let read = snapshot.queues_read();
        let mut queues: Vec<&[_]> = vec![&[]; read.end()];
        for (messages, ranks) in &snapshot.messages {
            (ranks.iter()).for_each(|rank| queues[rank.index()] = messages);
        }
        let (mut entries, mut starts) = (Vec::new(), vec![0]);
        for (messages, rank) in queues.into_iter().zip((0..).map(Rank)) {
            entries.extend(messages.iter().map(|message| QueueEntry {
                rank,
                message,
                state: MatchState::Unmatched,
            }));
            starts.push(entries.len() as u32);
        }
        pairing::pair(&mut entries, |rank| span(&starts, rank));
        let unmatched = near_miss::unmatched(&entries, &snapshot.with_gap(GapKind::Queues));
        Self {
            near_misses: near_miss::find(&entries, &unmatched),
            unmatched: unmatched
                .into_iter()
                .map(|(_, envelope)| envelope)
                .collect(),
            names: ObjectNames::new(snapshot),
            read,
            entries,
            starts,
        }
    }

    pub fn of(&self, rank: Rank) -> &[QueueEntry<'a>] {
        &self.entries[span(&self.starts, rank)]
    }

    pub fn name(&self, id: CommunicatorId) -> &str {
        self.names.name(id)
    }
}

fn span(starts: &[u32], rank: Rank) -> Range<usize> {
    match starts.get(rank.index()..) {
        Some(&[start, end, ..]) => start as usize..end as usize,
        _ => 0..0,
    }
}
