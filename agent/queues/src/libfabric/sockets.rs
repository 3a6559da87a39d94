//! The sockets provider. A receive context has one list of receives and one of unexpected messages.

use serde::{Deserialize, Serialize};
use whyhang_target::memory::Memory;

use super::completions::HAS_DATA;
use super::fields::{ReadError, find_field, require, word, words};
use super::lists::{Budget, dlist};
use super::objects::{Class, Endpoint};
use super::operation::{Marker, Markers, Operation, Operations, State};

const MAX_CONTEXT_BYTES: usize = 1024;
const MAX_ENTRY_BYTES: u64 = 1024;
/// The words of a `sock_rx_entry` up to its `ignore`.
const ENTRY_WORDS: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct SocketsLayout {
    /// `sock_rx_ctx.rx_entry_list`. `rx_buffered_list` follows it.
    pub(super) lists: u64,
    /// `sock_rx_entry.entry`.
    pub(super) link: u64,
    /// `sock_tx_ctx.rb.wcnt`.
    pub(super) queued: u64,
}

impl SocketsLayout {
    pub fn learn(memory: &impl Memory, endpoint: Endpoint, markers: Markers) -> Option<Self> {
        let is_marked = |entry: u64, marker: Marker| {
            matches!(words::<ENTRY_WORDS>(memory, entry, 0),
                Ok([_, _, _, bytes, .., tag, _]) if bytes == u64::from(marker.bytes) && marker.is_in(tag))
        };
        let mut link = None;
        let lists = find_field(memory, endpoint.receive, MAX_CONTEXT_BYTES, |offset, _| {
            let Ok([_, receive, _, message]) = words(memory, endpoint.receive, offset) else {
                return false;
            };
            link = (0..MAX_ENTRY_BYTES).step_by(8).find(|&link| {
                is_marked(receive.wrapping_sub(link), markers.receive)
                    && is_marked(message.wrapping_sub(link), markers.message)
            });
            link.is_some()
        })?;
        // A ring buffer has its size, its mask, and the counts of bytes read and written.
        let ring = find_field(memory, endpoint.transmit, MAX_CONTEXT_BYTES, |offset, _| {
            matches!(words(memory, endpoint.transmit, offset), Ok([size, mask, _, written])
                if size > 1 && size.is_power_of_two() && mask == size - 1 && written > 0)
        })?;
        Some(Self {
            lists,
            link: link?,
            queued: ring + 24,
        })
    }

    pub fn read(&self, memory: &impl Memory, endpoint: Endpoint) -> Result<Operations, ReadError> {
        require(Class::ReceiveContext.is_of(memory, endpoint.receive))?;
        let (mut found, mut budget) = (Operations::default(), Budget::default());
        let lists = endpoint.receive.wrapping_add(self.lists);
        for (head, holds_messages) in [(lists, false), (lists.wrapping_add(16), true)] {
            for link in dlist(memory, head, &mut budget)? {
                let entry: [u64; ENTRY_WORDS] = words(memory, link.wrapping_sub(self.link), 0)?;
                let [
                    _,
                    marks,
                    _,
                    bytes,
                    flags,
                    context,
                    address,
                    data,
                    tag,
                    ignore,
                ] = entry;
                let [is_message, is_busy, is_claimed, _, is_tagged, ..] =
                    marks.to_le_bytes().map(|byte| byte != 0);
                require(is_message == holds_messages)?;
                let state = match is_message {
                    true if is_claimed => State::Claimed,
                    true => State::Unexpected,
                    false if is_busy => State::Matched,
                    false => State::Posted,
                };
                found.list.extend(is_tagged.then(|| Operation {
                    ignore,
                    data: (is_message && flags & HAS_DATA != 0).then_some(data),
                    ..Operation::new(state, address, tag, bytes, context)
                }));
            }
        }
        Ok(found)
    }

    pub fn bytes_queued(&self, memory: &impl Memory, endpoint: Endpoint) -> Result<u64, ReadError> {
        require(Class::TransmitContext.is_of(memory, endpoint.transmit))?;
        word(memory, endpoint.transmit, self.queued)
    }
}
