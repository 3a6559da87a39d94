//! The messages that have reached a worker before their receives.

use whyhang_model::Queue;
use whyhang_target::memory::Memory;

use super::TaggedEntry;
use super::fields::{WorkerError, column, require, require_count, unsigned, word};
use super::layout::{WorkerLayout, descriptor, ring, tag_match};
use crate::rank_queues::MAX_ENTRIES;

/// In the order of arrival. Only a message's first fragment is on these lists.
pub fn messages(
    memory: &impl Memory,
    layout: &WorkerLayout,
    worker: u64,
) -> Result<Vec<TaggedEntry>, WorkerError> {
    let matching = worker.wrapping_add(layout.tag_match);
    let mut arrived = Vec::new();
    let list = matching.wrapping_add(tag_match::UNEXPECTED_LIST);
    walk_ring(memory, list, &mut arrived)?;
    if arrived.is_empty() {
        return Ok(Vec::new());
    }
    // Each message is also on the ring of its tag's bucket.
    let mut hashed = Vec::new();
    let table = word(memory, matching, tag_match::UNEXPECTED_TABLE)?;
    for (bucket, first) in column(memory, table, tag_match::BUCKETS, ring::SIZE, ring::NEXT)? {
        if first != bucket {
            walk_ring(memory, bucket, &mut hashed)?;
        }
    }
    require_count(arrived.len(), hashed.len() as u64)?;
    hashed.sort_unstable();
    let read = |link: u64| {
        let address = link.wrapping_sub(descriptor::ARRIVAL_LINK);
        require(hashed.binary_search(&address).is_ok())?;
        message(memory, layout, address)
    };
    arrived.into_iter().map(read).collect()
}

/// Each link must point back to the one before it, so no damage can lead round in a circle.
fn walk_ring(memory: &impl Memory, head: u64, links: &mut Vec<u64>) -> Result<(), WorkerError> {
    let mut link = head;
    loop {
        let next = word(memory, link, ring::NEXT)?;
        require(word(memory, next, ring::PREVIOUS)? == link)?;
        if next == head {
            return Ok(());
        }
        if links.len() == MAX_ENTRIES {
            return Err(WorkerError::TooManyEntries);
        }
        links.push(next);
        link = next;
    }
}

fn message(
    memory: &impl Memory,
    layout: &WorkerLayout,
    address: u64,
) -> Result<TaggedEntry, WorkerError> {
    let flags = unsigned(memory, address, descriptor::FLAGS)?;
    let has = |flag: u32| flags & flag != 0;
    if has(descriptor::OFFLOADED) {
        return Err(WorkerError::Offloaded);
    }
    require(has(descriptor::EAGER) != has(descriptor::RENDEZVOUS))?;
    let header = address.wrapping_add(layout.descriptor_size);
    let bytes = if has(descriptor::RENDEZVOUS) {
        word(memory, header, descriptor::OFFERED_LENGTH)?
    } else if has(descriptor::ONLY_FRAGMENT) {
        let length = unsigned(memory, address, descriptor::LENGTH)?;
        let payload = length.checked_sub(unsigned(memory, address, descriptor::PAYLOAD_OFFSET)?);
        payload.ok_or(WorkerError::Inconsistent)?.into()
    } else {
        word(memory, header, descriptor::TOTAL_LENGTH)?
    };
    Ok(TaggedEntry {
        queue: Queue::Unexpected,
        address,
        tag: word(memory, header, 0)?,
        mask: u64::MAX,
        bytes,
        matched: false,
        holds_sender: has(descriptor::RENDEZVOUS | descriptor::SYNCHRONOUS),
        user_data: None,
    })
}
