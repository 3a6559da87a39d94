//! What a blocking point-to-point call waits for, going by its arguments.

use whyhang_model::{
    Arguments, CommunicatorId, FoldedPeer, Message, MpiCall, Peer, Purpose, Queue, Rank,
    RankArgument, Tag,
};

use super::communicators::{self, Communicators};

/// The requests of a call that returns only once they are complete. Empty for any other call.
pub fn requests_of(call: &MpiCall) -> &'static [(Queue, Purpose)] {
    const SEND: (Queue, Purpose) = (Queue::Send, Purpose::PointToPoint);
    const RECEIVE: (Queue, Purpose) = (Queue::Receive, Purpose::PointToPoint);
    match call.name().trim_start_matches("MPI_") {
        "Send" | "Ssend" | "Rsend" => &[SEND],
        "Recv" | "Mrecv" => &[RECEIVE],
        "Sendrecv" | "Sendrecv_replace" => &[RECEIVE, SEND],
        "Probe" | "Mprobe" => &[(Queue::Receive, Purpose::Probe)],
        _ => &[],
    }
}

/// Whether it completes requests that earlier calls have made.
pub fn completes_requests(call: &MpiCall) -> bool {
    let name = call.name();
    name.starts_with("MPI_Wait") || name.starts_with("MPI_Test")
}

/// One send, receive or probe of a blocking call.
#[derive(Clone, Copy)]
pub struct Request {
    pub queue: Queue,
    pub purpose: Purpose,
    pub communicator: CommunicatorId,
    pub peer: FoldedPeer,
    pub tag: Option<Tag>,
    pub bytes: Option<u64>,
    /// The call has another, so this one may be complete.
    pub is_half: bool,
}

impl Request {
    /// The receive comes first. Those with `MPI_PROC_NULL` are left out.
    pub fn all_of(call: &Arguments<FoldedPeer>, communicators: &Communicators) -> Vec<Self> {
        const UNKNOWN: FoldedPeer = FoldedPeer::Fixed(Peer::Unknown);
        let requests = requests_of(&call.call).iter();
        let mut all = Vec::from_iter(requests.filter_map(|&(queue, purpose)| {
            let transfer = match queue {
                Queue::Send => call.send,
                Queue::Receive | Queue::Unexpected => call.receive,
            };
            let peer = match transfer.map(|it| it.peer) {
                Some(RankArgument::Null) => return None,
                Some(RankArgument::World(peer)) => peer,
                Some(RankArgument::Local(_)) | None => UNKNOWN,
            };
            Some(Self {
                queue,
                purpose,
                communicator: communicators.id_of(call.communicator),
                peer,
                tag: transfer.and_then(|it| it.tag),
                bytes: transfer.and_then(|it| it.bytes),
                is_half: false,
            })
        }));
        let is_half = all.len() > 1;
        all.iter_mut().for_each(|request| request.is_half = is_half);
        all
    }

    pub fn is_vague(&self, rank: Rank) -> bool {
        self.peer.of(rank) == Peer::Unknown
            || self.tag.is_none()
            || communicators::is_vague(self.communicator)
    }

    /// Whether `message`, which `rank` has pending, may be this very request.
    pub fn may_be(
        &self,
        rank: Rank,
        message: &Message<FoldedPeer>,
        communicators: &Communicators,
    ) -> bool {
        let (own, listed) = (self.peer.of(rank), message.peer.of(rank));
        // A matched receive has the peer and the tag of its message.
        let is_peer = own == listed
            || [own, listed].contains(&Peer::Unknown)
            || (own == Peer::Any && message.matched);
        let is_tag = |tag| tag == message.tag || (tag == Tag::Any && message.matched);
        (self.queue, self.purpose) == (message.queue, message.purpose)
            && is_peer
            && self.tag.is_none_or(is_tag)
            && communicators.may_be(self.communicator, message.communicator)
    }

    pub fn message(&self) -> Message<FoldedPeer> {
        Message {
            queue: self.queue,
            purpose: self.purpose,
            communicator: self.communicator,
            peer: self.peer,
            tag: self.tag.unwrap_or(Tag::Any),
            bytes: self.bytes.filter(|_| self.purpose != Purpose::Probe),
            matched: false,
            holds_sender: false,
        }
    }
}
