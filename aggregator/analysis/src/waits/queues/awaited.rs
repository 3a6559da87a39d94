//! Which of a rank's pending messages its MPI call waits for.

use whyhang_model::{MpiCall, Purpose, Queue};

use crate::messages::QueueEntry;

#[derive(Clone, Copy)]
pub enum Awaits {
    /// A blocking call's request is the latest of its kind.
    Latest(&'static [(Queue, Purpose)]),
    All,
    None,
}

impl Awaits {
    pub fn of(call: &MpiCall) -> Self {
        const SEND: (Queue, Purpose) = (Queue::Send, Purpose::PointToPoint);
        const RECEIVE: (Queue, Purpose) = (Queue::Receive, Purpose::PointToPoint);
        match call.name().trim_start_matches("MPI_") {
            "Send" | "Ssend" | "Rsend" => Self::Latest(&[SEND]),
            "Recv" | "Mrecv" => Self::Latest(&[RECEIVE]),
            "Sendrecv" | "Sendrecv_replace" => Self::Latest(&[SEND, RECEIVE]),
            "Probe" | "Mprobe" => Self::Latest(&[(Queue::Receive, Purpose::Probe)]),
            name if name.starts_with("Wait") || name.starts_with("Test") => Self::All,
            _ => Self::None,
        }
    }

    pub fn choose<'a>(
        self,
        pending: impl DoubleEndedIterator<Item = &'a QueueEntry<'a>> + Clone,
        chosen: &mut Vec<&'a QueueEntry<'a>>,
    ) {
        chosen.clear();
        match self {
            Self::Latest(kinds) => chosen.extend(kinds.iter().filter_map(|&kind| {
                (pending.clone()).rfind(|e| (e.message.queue, e.message.purpose) == kind)
            })),
            Self::All => chosen.extend(pending),
            Self::None => {}
        }
    }
}
