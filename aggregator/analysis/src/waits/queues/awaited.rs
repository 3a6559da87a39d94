//! Which of a rank's pending messages its MPI call waits for.

use whyhang_model::{MpiCall, Purpose, Queue, Rank};

use crate::messages::{Messages, QueueEntry, blocking};

#[derive(Clone, Copy)]
pub enum Awaits {
    /// Where no arguments say more, a blocking call's request is the latest of its kind.
    Own(&'static [(Queue, Purpose)]),
    All,
    None,
}

impl Awaits {
    pub fn of(call: &MpiCall) -> Self {
        match blocking::requests_of(call) {
            [] if blocking::completes_requests(call) => Self::All,
            [] => Self::None,
            kinds => Self::Own(kinds),
        }
    }

    pub fn choose<'m>(self, messages: &'m Messages, rank: Rank, chosen: &mut Vec<QueueEntry<'m>>) {
        let pending = messages.entries.of(rank).filter(|entry| {
            entry.message.queue != Queue::Unexpected && entry.message.purpose != Purpose::Collective
        });
        chosen.clear();
        match self {
            Self::Own(_) if messages.resolved.contains(rank) => {
                chosen.extend(pending.filter(|entry| entry.is_awaited))
            }
            Self::Own(kinds) => chosen.extend(kinds.iter().rev().filter_map(|&kind| {
                (pending.clone()).rfind(|e| (e.message.queue, e.message.purpose) == kind)
            })),
            Self::All if messages.read.contains(rank) => chosen.extend(pending),
            Self::All | Self::None => {}
        }
    }
}
