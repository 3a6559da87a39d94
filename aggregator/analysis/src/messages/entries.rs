//! The pending messages of all ranks in flat tables, since a million ranks may each have some.

use std::ops::Range;

use whyhang_model::{FoldedPeer, Message, Peer, Rank};

#[derive(Clone, Copy)]
pub struct QueueEntry<'a> {
    pub rank: Rank,
    pub message: &'a Message<FoldedPeer>,
    pub state: MatchState,
    pub basis: Basis,
    /// Its rank's blocking call waits for it. Set only for [`super::Messages::resolved`] ranks.
    pub is_awaited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchState {
    /// No counterpart is pending, as far as the queues were read.
    Unmatched,
    /// An unexpected message whose send is still pending, and stands for it.
    Announced,
    /// A send and a receive that fit each other.
    Paired,
    /// Something that is not wholly known may be its counterpart.
    Uncertain,
}

/// What shows that an entry is pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Its rank's queues.
    Queue,
    /// It is a send, and its receiver's queues have the other end.
    Receiver,
    /// The arguments of a blocked call.
    Call {
        /// Its peer, tag or communicator is unknown. An unknown tag stands as `Tag::Any`.
        is_vague: bool,
        /// It is the send of an `MPI_Sendrecv`, and may have been received long ago.
        may_be_done: bool,
    },
}

impl QueueEntry<'_> {
    #[inline]
    pub fn peer(&self) -> Peer {
        self.message.peer.of(self.rank)
    }

    #[inline]
    pub fn is_vague(&self) -> bool {
        matches!(self.basis, Basis::Call { is_vague, .. } if is_vague)
    }

    pub fn may_be_done(&self) -> bool {
        matches!(self.basis, Basis::Call { may_be_done, .. } if may_be_done)
    }
}

#[derive(Clone, Copy)]
struct Slot {
    rank: Rank,
    /// An index into `listed`, and past that into `derived`.
    message: u32,
    state: MatchState,
    basis: Basis,
    is_awaited: bool,
}

/// In the order of their ranks.
#[derive(Default)]
pub struct Entries<'a> {
    listed: Vec<&'a Message<FoldedPeer>>,
    derived: Vec<Message<FoldedPeer>>,
    slots: Vec<Slot>,
    /// Where each rank's entries begin.
    starts: Vec<u32>,
}

impl<'a> Entries<'a> {
    /// Each of `queues` gets a range, by which [`Self::add_listed`] gives it to a rank.
    pub(super) fn new(
        queues: impl Iterator<Item = &'a Vec<Message<FoldedPeer>>>,
    ) -> (Self, Vec<Range<u32>>) {
        let mut entries = Self::default();
        let ranges = Vec::from_iter(queues.map(|messages| {
            let first = entries.listed.len() as u32;
            entries.listed.extend(messages);
            first..entries.listed.len() as u32
        }));
        (entries, ranges)
    }

    /// Ranks begin one after another, from 0.
    pub(super) fn begin_rank(&mut self) {
        self.starts.push(self.slots.len() as u32);
    }

    pub(super) fn add_listed(&mut self, rank: Rank, messages: Range<u32>) {
        messages.for_each(|message| self.add(rank, message, Basis::Queue));
    }

    /// Gives its index.
    pub(super) fn add_derived(
        &mut self,
        rank: Rank,
        message: Message<FoldedPeer>,
        basis: Basis,
    ) -> usize {
        if self.derived.last() != Some(&message) {
            self.derived.push(message);
        }
        let index = self.listed.len() + self.derived.len() - 1;
        self.add(rank, index as u32, basis);
        self.slots.len() - 1
    }

    fn add(&mut self, rank: Rank, message: u32, basis: Basis) {
        self.slots.push(Slot {
            rank,
            message,
            state: MatchState::Unmatched,
            basis,
            is_awaited: false,
        });
    }

    /// For a send whose size only its receiver knows.
    pub(super) fn set_bytes(&mut self, at: usize, bytes: Option<u64>) {
        let message = *self.get(at).message;
        self.derived.push(Message { bytes, ..message });
        self.slots[at].message = (self.listed.len() + self.derived.len() - 1) as u32;
    }

    pub(super) fn set_state(&mut self, at: usize, state: MatchState) {
        self.slots[at].state = state;
    }

    pub(super) fn set_awaited(&mut self, at: usize) {
        self.slots[at].is_awaited = true;
    }

    pub(super) fn indexes(&self) -> Range<usize> {
        0..self.slots.len()
    }

    /// The indexes of a rank's entries.
    pub(super) fn span(&self, rank: Rank) -> Range<usize> {
        let start = |at: usize| (self.starts.get(at)).map_or(self.slots.len(), |&it| it as usize);
        start(rank.index())..start(rank.index() + 1)
    }

    #[inline]
    pub fn get(&self, at: usize) -> QueueEntry<'_> {
        let slot = self.slots[at];
        let index = slot.message as usize;
        QueueEntry {
            rank: slot.rank,
            message: match self.listed.get(index) {
                Some(message) => message,
                None => &self.derived[index - self.listed.len()],
            },
            state: slot.state,
            basis: slot.basis,
            is_awaited: slot.is_awaited,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = QueueEntry<'_>> {
        self.indexes().map(|at| self.get(at))
    }

    pub fn of(&self, rank: Rank) -> impl DoubleEndedIterator<Item = QueueEntry<'_>> + Clone {
        self.span(rank).map(|at| self.get(at))
    }
}
