//! The tcp provider, whose structures are named `xnet`.
//!
//! An endpoint (`xnet_rdm`) has a connection for each peer, and one shared receive context
//! (`xnet_srx`) with a list of receives for each source and one for any source. Unexpected messages
//! are saved in a list for each source, up to `FI_TCP_MAX_SAVED`.

pub(super) mod connection;
mod transfer;

use serde::{Deserialize, Serialize};
use whyhang_target::memory::Memory;

use self::connection::{Connection, ConnectionLayout};
use self::transfer::{TRANSFER_WORDS, Transfer};
use super::completions;
use super::fields::{ReadError, find_field, require, word, words};
use super::lists::{Budget, CHUNKS, dlist, used_items, walk_slist};
use super::objects::{Class, Endpoint};
use super::operation::{Markers, Operation, Operations};

const MAX_ENDPOINT_BYTES: usize = 2048;
const MAX_DOMAIN_BYTES: u64 = 4096;
/// An `ofi_dyn_arr` has its chunks, the size of an item and a function.
const ARRAY_BYTES: u64 = 8 * CHUNKS as u64 + 16;
/// An `index_map` has its chunks, and an `int` for each.
const MAP_BYTES: u64 = 12 * CHUNKS as u64;

/// The fields of `xnet_srx`.
pub(super) mod shared {
    use super::ARRAY_BYTES;

    pub const DOMAIN: u64 = 80;
    pub const ANY_SOURCE: u64 = 104;
    pub const BY_SOURCE: u64 = 120;
    pub const SAVED: u64 = BY_SOURCE + ARRAY_BYTES;
    pub const NEXT_SEQUENCE: u64 = SAVED + ARRAY_BYTES + 8;
    pub const ENDPOINT: u64 = NEXT_SEQUENCE + 24;
}

#[derive(Serialize, Deserialize)]
pub struct TcpLayout {
    /// `xnet_rdm.srx`. The map of connections follows it, and then the connection from itself.
    pub(super) shared: u64,
    /// `xnet_domain.progress.saved_tag_list`, which links the sources that have saved messages.
    pub(super) saved: u64,
    /// `xnet_xfer_entry.tag`.
    pub(super) tag: u64,
    pub(super) connection: ConnectionLayout,
    /// `util_cq.cirq`.
    pub(super) completions: u64,
}

impl TcpLayout {
    pub fn learn(memory: &impl Memory, endpoint: Endpoint, markers: Markers) -> Option<Self> {
        let is_shared = |_, object| is_shared_context(memory, object, endpoint);
        let shared = find_field(memory, endpoint.receive, MAX_ENDPOINT_BYTES, is_shared)?;
        let context = word(memory, endpoint.receive, shared).ok()?;

        let [_, receive] = words(memory, context, shared::ANY_SOURCE).ok()?;
        let tag = find_field(memory, receive, 8 * TRANSFER_WORDS, |tag, value| {
            markers.receive.is_in(value)
                && Transfer::read(memory, receive, tag).is_ok_and(|it| it.posted().is_ok())
        })?;

        // The only source with a saved message links to the list's head in both directions.
        let sources = used_items::<5>(memory, context.wrapping_add(shared::SAVED)).ok()?;
        let (_, [head, ..]) = sources.into_iter().find(|(_, item)| item[4] as u32 == 1)?;
        let saved = head.checked_sub(word(memory, context, shared::DOMAIN).ok()?)?;

        let connections = connections(memory, endpoint, shared).ok()?.into_iter();
        let mut learned = connections.filter_map(|it| ConnectionLayout::learn(memory, it, context));
        Some(Self {
            shared,
            saved: (saved < MAX_DOMAIN_BYTES).then_some(saved)?,
            tag,
            connection: learned.next()?,
            completions: completions::find_ring(memory, endpoint.completions)?,
        })
    }

    pub fn read(
        &self,
        watched: &impl Memory,
        direct: &impl Memory,
        endpoint: Endpoint,
    ) -> Result<Operations, ReadError> {
        // First, so that a receive that is posted from here on counts as a change.
        let posted_so_far = self.receives_posted(watched, endpoint)?;
        let context = word(watched, endpoint.receive, self.shared)?;
        let mut budget = Budget::default();
        let mut found = Operations {
            list: self.posted(watched, direct, context, posted_so_far, &mut budget)?,
            is_backlogged: false,
        };

        let saved = word(watched, context, shared::DOMAIN)?.wrapping_add(self.saved);
        for source in dlist(watched, saved, &mut budget)? {
            let [head, tail, count] = words(watched, source, 16)?;
            let before = found.list.len();
            walk_slist([head, tail], &mut budget, |entry| {
                let transfer = Transfer::read(direct, entry, self.tag)?;
                found.list.push(transfer.saved()?);
                Ok(transfer.next)
            })?;
            require(found.list.len() - before == count as u32 as usize)?;
        }

        for address in connections(direct, endpoint, self.shared)? {
            let connection = Connection {
                address,
                shared: context,
                tag: self.tag,
            };
            (self.connection).read(watched, direct, connection, &mut budget, &mut found)?;
        }
        // `unexp_tag_list` comes just before, and links the connections that have stopped.
        let stopped = dlist(watched, saved.wrapping_sub(16), &mut budget)?;
        found.is_backlogged |= !stopped.is_empty();

        completions::add_receives(
            direct,
            endpoint.completions,
            self.completions,
            &mut found.list,
        )?;
        Ok(found)
    }

    /// A receive either waits for its message, and is counted, or takes the oldest saved one.
    pub fn traffic(&self, memory: &impl Memory, endpoint: Endpoint) -> Result<u64, ReadError> {
        let context = word(memory, endpoint.receive, self.shared)?;
        let saved = word(memory, context, shared::DOMAIN)?.wrapping_add(self.saved);
        let oldest = match word(memory, saved, 0)? {
            source if source == saved => 0,
            source => word(memory, source, 16)?,
        };
        Ok(oldest.wrapping_add(self.receives_posted(memory, endpoint)?))
    }

    fn receives_posted(&self, memory: &impl Memory, endpoint: Endpoint) -> Result<u64, ReadError> {
        let context = word(memory, endpoint.receive, self.shared)?;
        require(is_shared_context(memory, context, endpoint))?;
        word(memory, context, shared::NEXT_SEQUENCE)
    }

    fn posted(
        &self,
        watched: &impl Memory,
        direct: &impl Memory,
        context: u64,
        posted_so_far: u64,
        budget: &mut Budget,
    ) -> Result<Vec<Operation>, ReadError> {
        let by_source = used_items::<2>(direct, context.wrapping_add(shared::BY_SOURCE))?;
        let lists = by_source.into_iter().map(|(list, _)| list);
        let mut receives = Vec::new();
        for list in lists.chain([context.wrapping_add(shared::ANY_SOURCE)]) {
            let mut earliest = 0;
            walk_slist(words(watched, list, 0)?, budget, |entry| {
                let transfer = Transfer::read(direct, entry, self.tag)?;
                require((earliest..posted_so_far).contains(&transfer.sequence))?;
                earliest = transfer.sequence + 1;
                receives.push((transfer.sequence, transfer.posted()?));
                Ok(transfer.next)
            })?;
        }
        receives.sort_by_key(|(sequence, _)| *sequence);
        Ok(receives.into_iter().map(|(_, receive)| receive).collect())
    }
}

fn is_shared_context(memory: &impl Memory, object: u64, endpoint: Endpoint) -> bool {
    Class::SharedReceiveContext.is_of(memory, object)
        && word(memory, object, shared::ENDPOINT) == Ok(endpoint.receive)
}

/// The addresses of their `xnet_ep`. An `xnet_conn` starts with that, and has none once it is closed.
fn connections(
    memory: &impl Memory,
    endpoint: Endpoint,
    shared: u64,
) -> Result<Vec<u64>, ReadError> {
    let map = endpoint.receive.wrapping_add(shared).wrapping_add(8);
    let to_peers = used_items(memory, map)?.into_iter().map(|(_, [it])| it);
    let from_itself = word(memory, map, MAP_BYTES)?;
    let all = to_peers.chain((from_itself != 0).then_some(from_itself));
    let all = all.map(|connection| word(memory, connection, 0));
    all.filter(|it| *it != Ok(0)).collect()
}
