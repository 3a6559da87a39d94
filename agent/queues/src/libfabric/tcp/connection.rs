//! `xnet_ep`: the socket to one peer, and the messages that are passing through it.

use serde::{Deserialize, Serialize};
use whyhang_target::memory::Memory;

use super::transfer::{HEADER_VERSION, Header, Transfer, unexpected};
use crate::libfabric::fields::{ReadError, find_field, require, table, word, words};
use crate::libfabric::lists::{Budget, walk_slist};
use crate::libfabric::operation::Operations;

/// Two buffers of 9,000 bytes come before the fields that are read.
const MAX_CONNECTION_BYTES: usize = 64 << 10;
/// From `cur_rx` to `cur_rx.hdr_len`. Five more fields follow, and then `cur_tx`.
const HEADER_LENGTH: u64 = 120;
/// From `cur_rx` to `unexp_entry`. A debug build has a word more.
const INCOMING_BYTES: [u64; 2] = [184, 192];
/// From `unexp_entry` to `srx`.
const LISTS_BYTES: u64 = 160;
/// `rts_queue` and `cts_queue` have this many slots of two words.
const RENDEZVOUS_SLOTS: usize = 256;
/// `util_peer_addr.fi_addr`.
const PEER_ADDRESS: u64 = 8;

#[derive(Serialize, Deserialize)]
pub struct ConnectionLayout {
    /// `cur_rx`.
    pub incoming: u64,
    /// `unexp_entry`, which the connection's queues follow.
    pub lists: u64,
}

/// One connection of the shared receive context `shared`, whose transfers have their tag at `tag`.
#[derive(Clone, Copy)]
pub struct Connection {
    pub address: u64,
    pub shared: u64,
    pub tag: u64,
}

impl ConnectionLayout {
    /// From an idle connection that has received something.
    pub fn learn(memory: &impl Memory, connection: u64, shared: u64) -> Option<Self> {
        let is_shared = |_, value| value == shared;
        let lists = find_field(memory, connection, MAX_CONNECTION_BYTES, is_shared)?;
        let lists = lists.checked_sub(LISTS_BYTES)?;
        let is_unlinked =
            words(memory, connection, lists) == Ok([connection.wrapping_add(lists); 2]);
        let mut candidates = INCOMING_BYTES
            .iter()
            .filter_map(|it| lists.checked_sub(*it));
        // Between messages it expects the 16 bytes with which every header starts.
        let incoming = candidates.find(|&incoming| {
            word(memory, connection, incoming)
                .is_ok_and(|it| [HEADER_VERSION, 0].contains(&(it as u8)))
                && words(memory, connection, incoming + HEADER_LENGTH) == Ok([16, 0])
        })?;
        is_unlinked.then_some(Self { incoming, lists })
    }

    pub fn read(
        &self,
        watched: &impl Memory,
        direct: &impl Memory,
        connection: Connection,
        budget: &mut Budget,
        found: &mut Operations,
    ) -> Result<(), ReadError> {
        let incoming = connection.address.wrapping_add(self.incoming);
        let lists = connection.address.wrapping_add(self.lists);
        let [_, _, _, receiving, _, claim, _, sending] = words(watched, incoming, HEADER_LENGTH)?;
        let [link, _, _, _, first_queued, last_queued] = words(watched, lists, 0)?;
        let [offered, _, awaited, _, _, _, shared, _, peer] =
            words(watched, lists, LISTS_BYTES - 48)?;
        require(shared == connection.shared)?;
        let peer = || word(direct, peer, PEER_ADDRESS);
        let transfer = |entry| Transfer::read(direct, entry, connection.tag);

        // It has read the header of a message that it may not save, and reads no further.
        if link != lists {
            let header = Header(words(watched, incoming, 0)?);
            found
                .list
                .extend(header.operation(unexpected(claim), peer()?, claim)?);
            found.is_backlogged = true;
        } else if receiving != 0 {
            found.list.extend(transfer(receiving)?.matched()?);
        }
        for entry in rendezvous(direct, awaited, budget)? {
            found.list.extend(transfer(entry)?.matched()?);
        }
        for entry in rendezvous(direct, offered, budget)? {
            // Until its header has left, it is among the queued sends too.
            let send = transfer(entry)?.sending(peer()?)?;
            found.list.extend(send.filter(|it| !it.is_rendezvous));
        }
        if sending != 0 {
            let peer = peer()?;
            found.list.extend(transfer(sending)?.sending(peer)?);
            walk_slist([first_queued, last_queued], budget, |entry| {
                let send = transfer(entry)?;
                found.list.extend(send.sending(peer)?);
                Ok(send.next)
            })?;
        }
        Ok(())
    }
}

/// The transfers in an `ofi_byte_idx`, whose `slots` are allocated for the first of them.
fn rendezvous(
    memory: &impl Memory,
    slots: u64,
    budget: &mut Budget,
) -> Result<Vec<u64>, ReadError> {
    if slots == 0 {
        return Ok(Vec::new());
    }
    let entries = table(memory, slots, 2 * RENDEZVOUS_SLOTS)?
        .into_iter()
        .step_by(2);
    let entries = entries.filter(|&entry| entry != 0);
    entries
        .map(|entry| budget.spend().map(|()| entry))
        .collect()
}
