//! `xnet_xfer_entry`, which stands for a receive, a saved message or a send, and the header that
//! each message has on the wire.

use whyhang_target::memory::Memory;

use crate::libfabric::fields::{ReadError, require, words};
use crate::libfabric::operation::{Operation, State};

/// As far as the header's end, with room for a release that adds fields.
pub const TRANSFER_WORDS: usize = 40;
pub const HEADER_VERSION: u8 = 3;
const TAGGED: u8 = 1;
/// `xnet_op_tag_rts`: only the header, with the size of the contents that the sender keeps.
const RENDEZVOUS: u8 = 5;
/// `xnet_op_data`: those contents. The sender reuses the header, and so still has the tag in it.
const CONTENTS: u8 = 7;
const HAS_DATA: u8 = 1;
/// In `cq_flags`: `FI_TAGGED | FI_RECV`.
const TAGGED_RECEIVE: u64 = 1 << 3 | 1 << 10;
/// In `ctrl_flags`.
const INTERNAL: u64 = 1 << 3;
const SAVED: u64 = 1 << 8;
/// `XNET_IOV_LIMIT`.
const MAX_BUFFERS: u64 = 4;

#[derive(Clone, Copy)]
pub struct Header(pub [u64; 5]);

impl Header {
    /// None for what is not the start of a tagged message.
    pub fn operation(
        self,
        state: State,
        address: u64,
        context: u64,
    ) -> Result<Option<Operation>, ReadError> {
        let [first, size, rest @ ..] = self.0;
        let [version, kind, flags, _, _, _, own_size, _] = first.to_le_bytes();
        require(version == HEADER_VERSION)?;
        let (data, tag, kept_size) = match rest {
            [data, tag, size] if flags & HAS_DATA != 0 => (Some(data), tag, size),
            [tag, size, _] => (None, tag, size),
        };
        let rest_of_size = (size.checked_sub(own_size.into())).ok_or(ReadError::Inconsistent);
        let bytes = match kind {
            TAGGED => rest_of_size?,
            CONTENTS if state == State::Sending => rest_of_size?,
            RENDEZVOUS => kept_size,
            _ => return Ok(None),
        };
        Ok(Some(Operation {
            data,
            is_rendezvous: kind == RENDEZVOUS,
            ..Operation::new(state, address, tag, bytes, context)
        }))
    }
}

pub struct Transfer {
    pub next: u64,
    /// Its place among all tagged receives.
    pub sequence: u64,
    /// Of a receive's buffers together.
    room: Option<u64>,
    tag: u64,
    ignore: u64,
    address: u64,
    completion_flags: u64,
    control_flags: u64,
    context: u64,
    header: Header,
}

impl Transfer {
    /// `tag` is that field's offset.
    pub fn read(memory: &impl Memory, entry: u64, tag: u64) -> Result<Self, ReadError> {
        let all: [u64; TRANSFER_WORDS] = words(memory, entry, 0)?;
        let [next, _, count, buffers @ ..] = all;
        let lengths = buffers.iter().skip(1).step_by(2);
        let room = (count <= MAX_BUFFERS)
            .then(|| (lengths.take(count as usize)).try_fold(0u64, |sum, it| sum.checked_add(*it)));
        let rest = all.get(((tag / 8) as usize).wrapping_sub(1)..);
        let rest = rest.and_then(<[u64]>::first_chunk::<13>);
        let &[
            sequence,
            tag,
            ignore,
            address,
            completion_flags,
            control_flags,
            context,
            _,
            header @ ..,
        ] = rest.ok_or(ReadError::Inconsistent)?;
        Ok(Self {
            next,
            sequence,
            room: room.flatten(),
            tag,
            ignore,
            address,
            completion_flags,
            control_flags,
            context,
            header: Header(header),
        })
    }

    pub fn posted(&self) -> Result<Operation, ReadError> {
        require(self.completion_flags & TAGGED_RECEIVE == TAGGED_RECEIVE)?;
        let room = self.room.ok_or(ReadError::Inconsistent)?;
        Ok(Operation {
            ignore: self.ignore,
            ..Operation::new(State::Posted, self.address, self.tag, room, self.context)
        })
    }

    pub fn saved(&self) -> Result<Operation, ReadError> {
        let state = unexpected(self.context);
        let message = self.header.operation(state, self.address, self.context)?;
        let is_right = |it: &Operation| self.control_flags & SAVED != 0 && it.tag == self.tag;
        message.filter(is_right).ok_or(ReadError::Inconsistent)
    }

    /// Of one that a connection fills. None unless it is a tagged receive of the caller's.
    pub fn matched(&self) -> Result<Option<Operation>, ReadError> {
        match self.control_flags & (SAVED | INTERNAL) {
            0 => (self.header).operation(State::Matched, self.address, self.context),
            _ => Ok(None),
        }
    }

    /// None unless the caller waits for it: an injected send has no context.
    pub fn sending(&self, address: u64) -> Result<Option<Operation>, ReadError> {
        match self.context {
            0 => Ok(None),
            context => self.header.operation(State::Sending, address, context),
        }
    }
}

/// A probe reserves a message by leaving its context there.
pub fn unexpected(claim: u64) -> State {
    match claim {
        0 => State::Unexpected,
        _ => State::Claimed,
    }
}
