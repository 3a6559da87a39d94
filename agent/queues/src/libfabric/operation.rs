//! A tagged send, receive or message, as a provider has it.

/// `FI_ADDR_UNSPEC`, which is also `FI_ADDR_NOTAVAIL`.
const NO_ADDRESS: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A receive for which no message has come.
    Posted,
    /// A receive that has its message, and whose completion the caller has not yet taken.
    Matched,
    Unexpected,
    /// An unexpected message that a probe has reserved.
    Claimed,
    /// A send that waits for room in the socket, or for its receiver to ask for the contents.
    Sending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub state: State,
    /// The peer's `fi_addr_t`. A posted receive without one takes any source.
    pub address: Option<u64>,
    pub tag: u64,
    /// The bits of the tag that a receive leaves open.
    pub ignore: u64,
    /// What the sender has attached for the completion queue.
    pub data: Option<u64>,
    pub bytes: u64,
    /// The caller's own pointer for a send or a receive.
    pub context: u64,
    /// The sender keeps the contents until a receive asks for them.
    pub is_rendezvous: bool,
}

impl Operation {
    pub(super) fn new(state: State, address: u64, tag: u64, bytes: u64, context: u64) -> Self {
        Self {
            state,
            address: (address != NO_ADDRESS).then_some(address),
            tag,
            ignore: 0,
            data: None,
            bytes,
            context,
            is_rendezvous: false,
        }
    }
}

#[derive(Debug, Default)]
pub struct Operations {
    /// Receives in the order of posting, and each peer's messages in that of arrival.
    pub list: Vec<Operation>,
    /// The provider has stopped reading from a peer, whose later messages are not listed.
    pub is_backlogged: bool,
}

impl Operations {
    pub fn marked(&self, state: State, marker: Marker) -> Option<&Operation> {
        let is_marked =
            |it: &&Operation| marker.is_in(it.tag) && it.bytes == u64::from(marker.bytes);
        self.list
            .iter()
            .filter(is_marked)
            .find(|it| it.state == state)
    }
}

/// An operation that a calibration job has left pending.
#[derive(Clone, Copy)]
pub struct Marker {
    /// The low 15 bits of the tag.
    pub tag: u16,
    pub bytes: u32,
}

impl Marker {
    pub fn is_in(self, tag: u64) -> bool {
        tag & 0x7fff == u64::from(self.tag)
    }
}

#[derive(Clone, Copy)]
pub struct Markers {
    /// The last receive that was posted. It takes any source.
    pub receive: Marker,
    /// The only unexpected message.
    pub message: Marker,
}
