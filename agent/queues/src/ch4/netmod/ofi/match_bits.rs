//! How MPICH packs a message's envelope into libfabric's 64-bit tag.
//!
//! From the bottom: MPI's tag, the source, the context id, and bits for MPICH's protocols. With a
//! provider that carries data to the completion queue, the source has no bits and travels there.

use serde::{Deserialize, Serialize};
use whyhang_model::{Queue, Tag};

use crate::ch4::netmod::{NetworkEntry, NetworkPeer};
use crate::libfabric::{Operation, ReadError, State, require};

/// The source's part of the completion data. Above it are error flags, and from bit 32 the size of
/// a rendezvous, if it fits.
const SOURCE_IN_DATA: u64 = (1 << 30) - 1;

/// Each is a mask.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MatchBits {
    pub tag: u64,
    pub source: u64,
    /// The lowest protocol bit. It marks the answer to a synchronous send or a rendezvous.
    pub acknowledgement: u64,
    /// The protocol bits that the program's receives ignore. A message with any awaits an answer.
    pub protocol: u64,
    /// Their value in a synchronous send that carries its contents.
    pub synchronous: u64,
}

/// What a calibration job has seen of its own operations.
pub struct Samples<'a> {
    pub exact_receive: &'a Operation,
    pub any_tag: &'a Operation,
    pub any_source: &'a Operation,
    pub acknowledgement: &'a Operation,
    pub synchronous_message: &'a Operation,
}

impl MatchBits {
    /// All samples are on `MPI_COMM_WORLD`, whose context id is 0.
    pub fn learn(samples: &Samples) -> Option<Self> {
        let protocol = samples.exact_receive.ignore;
        let tag = samples.any_tag.ignore & !protocol;
        let source = samples.any_source.ignore & !protocol;
        let bits = Self {
            tag,
            source,
            acknowledgement: samples.acknowledgement.tag & !(tag | source),
            protocol,
            synchronous: samples.synchronous_message.tag & protocol,
        };
        let is_low_mask = |mask: u64| mask.wrapping_add(1).is_power_of_two();
        let is_sound = (is_low_mask(tag) && is_low_mask(tag | source) && tag & source == 0)
            && (15..=31).contains(&tag.count_ones())
            && bits.acknowledgement.is_power_of_two()
            && (16..=32).contains(&bits.context().count_ones())
            && protocol & (bits.acknowledgement | (bits.acknowledgement - 1)) == 0
            && bits.synchronous != 0;
        is_sound.then_some(bits)
    }

    fn context(&self) -> u64 {
        self.acknowledgement.wrapping_sub(1) & !(self.tag | self.source)
    }

    /// In the order in which MPICH's settings have them.
    pub fn widths(&self) -> [u32; 3] {
        [self.context(), self.source, self.tag].map(u64::count_ones)
    }

    /// None for MPICH's own traffic, such as the contents of a rendezvous. `by_address` gives the
    /// peer that has an `fi_addr_t`. The entry's `request` is the operation's context.
    pub fn unpack(
        &self,
        operation: &Operation,
        by_address: impl FnOnce(u64) -> Result<NetworkPeer, ReadError>,
    ) -> Result<Option<NetworkEntry>, ReadError> {
        let Operation { state, ignore, .. } = *operation;
        let field = |mask: u64| ((operation.tag & mask) >> (mask.trailing_zeros() % 64)) as u32;
        let protocol = operation.tag & self.protocol;
        let is_answer =
            match operation.tag & !(self.protocol | self.acknowledgement.wrapping_sub(1)) {
                0 => false,
                own if own == self.acknowledgement => true,
                _ => return Ok(None),
            };
        let queue = match state {
            State::Posted | State::Matched if is_answer => Queue::Send,
            State::Posted | State::Matched => Queue::Receive,
            _ if is_answer => return Ok(None),
            State::Unexpected | State::Claimed => Queue::Unexpected,
            // The receive for its answer stands for it.
            State::Sending if protocol != 0 => return Ok(None),
            State::Sending => Queue::Send,
        };
        if state == State::Posted && !is_answer {
            let is_whole = |mask: u64| [0, mask].contains(&(ignore & mask));
            let rest = ignore & !(self.tag | self.source);
            require(is_whole(self.tag) && is_whole(self.source) && rest == self.protocol)?;
        }

        let data = operation.data.filter(|_| state != State::Sending);
        let peer = match (data, operation.address) {
            _ if self.source != 0 && queue != Queue::Send => match ignore & self.source {
                0 => NetworkPeer::InCommunicator(field(self.source)),
                _ => NetworkPeer::Any,
            },
            (Some(data), _) => NetworkPeer::InCommunicator((data & SOURCE_IN_DATA) as u32),
            (None, Some(address)) => by_address(address)?,
            (None, None) if ignore != 0 => NetworkPeer::Any,
            (None, None) => NetworkPeer::Unknown,
        };
        let bytes = match protocol {
            _ if is_answer => None,
            _ if protocol == 0 || protocol == self.synchronous => Some(operation.bytes),
            // Only the start of the message has come, or nothing of it.
            _ => (data.map(|data| data >> 32)).filter(|&size| size != 0 && operation.bytes == 0),
        };
        Ok(Some(NetworkEntry {
            queue,
            context_id: field(self.context()),
            peer,
            tag: match ignore & self.tag {
                0 => Tag::Value(field(self.tag).cast_signed()),
                _ => Tag::Any,
            },
            bytes,
            matched: matches!(state, State::Matched | State::Claimed),
            holds_sender: queue == Queue::Unexpected && (protocol != 0 || operation.is_rendezvous),
            request: (queue != Queue::Unexpected).then_some(operation.context),
        }))
    }

    pub fn is_acknowledgement(&self, operation: &Operation) -> bool {
        operation.tag & self.acknowledgement != 0
    }
}
