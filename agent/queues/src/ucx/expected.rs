//! A worker's pending receives.

use whyhang_model::Queue;
use whyhang_target::memory::Memory;

use super::TaggedEntry;
use super::fields::{WorkerError, column, require, require_count, unsigned, word};
use super::layout::{WorkerLayout, queue, request, tag_match};
use super::pool::requests;
use crate::rank_queues::MAX_ENTRIES;

/// In the order of posting. One that has matched a message which was there first may stand too
/// early, since it has never got a sequence number of its own.
pub fn receives(
    memory: &impl Memory,
    layout: &WorkerLayout,
    worker: u64,
) -> Result<Vec<TaggedEntry>, WorkerError> {
    // The pool comes first, since reading it in order of address fetches the queues' pages too.
    let in_pool = requests(memory, layout, worker, request::is_pending_receive)?;
    let links = queued_links(memory, worker.wrapping_add(layout.tag_match))?;
    let mut queued = Vec::from_iter(links.iter().map(|it| it.wrapping_sub(layout.receive_link)));
    queued.sort_unstable();
    require(queued.windows(2).all(|pair| pair[0] != pair[1]))?;

    let matched = (in_pool.into_iter()).filter(|address| queued.binary_search(address).is_err());
    let matched = matched.map(|address| matched_receive(memory, layout, address));
    let posted = (queued.iter()).map(|&address| posted_receive(memory, layout, address));
    let mut numbered = Vec::with_capacity(queued.len());
    for entry in matched.chain(posted) {
        let entry = entry?;
        let fields = entry.address.wrapping_add(layout.receive_tag);
        numbered.push((word(memory, fields, request::SEQUENCE)?, entry));
    }
    numbered.sort_by_key(|(sequence, _)| *sequence);
    Ok(numbered.into_iter().map(|(_, entry)| entry).collect())
}

fn posted_receive(
    memory: &impl Memory,
    layout: &WorkerLayout,
    address: u64,
) -> Result<TaggedEntry, WorkerError> {
    let flags = unsigned(memory, address, request::FLAGS)?;
    require(request::is_pending_receive(flags))?;
    let tag = address.wrapping_add(layout.receive_tag);
    Ok(TaggedEntry {
        queue: Queue::Receive,
        address,
        tag: word(memory, tag, 0)?,
        mask: word(memory, tag, request::MASK)?,
        bytes: word(memory, address, layout.receive_length)?,
        matched: false,
        holds_sender: false,
        user_data: Some(word(memory, address, request::USER_DATA)?),
    })
}

/// A receive leaves its queue when the start of its message arrives.
pub fn matched_receive(
    memory: &impl Memory,
    layout: &WorkerLayout,
    address: u64,
) -> Result<TaggedEntry, WorkerError> {
    let posted = posted_receive(memory, layout, address)?;
    let fields = address.wrapping_add(layout.receive_tag);
    let tag = word(memory, fields, request::SENDER_TAG)?;
    require((tag ^ posted.tag) & posted.mask == 0)?;
    Ok(TaggedEntry {
        tag,
        mask: u64::MAX,
        bytes: word(memory, fields, request::MESSAGE_LENGTH)?,
        matched: true,
        ..posted
    })
}

/// The links on all queues of the `ucp_tag_match_t` at `matching`, if there are as many as it says.
fn queued_links(memory: &impl Memory, matching: u64) -> Result<Vec<u64>, WorkerError> {
    let counted = u64::from(unsigned(memory, matching, tag_match::EXPECTED_COUNT)?);
    let mut links = Vec::new();
    let wildcards = matching.wrapping_add(tag_match::WILDCARD_QUEUE);
    walk_queue(memory, wildcards, &mut links)?;
    if links.len() as u64 != counted {
        let table = word(memory, matching, tag_match::EXPECTED_TABLE)?;
        for (bucket, tail) in column(memory, table, tag_match::BUCKETS, queue::SIZE, queue::TAIL)? {
            if tail != bucket {
                walk_queue(memory, bucket, &mut links)?;
            }
        }
    }
    require_count(links.len(), counted)?;
    Ok(links)
}

/// A queue ends at its tail. The last link holds whatever it held before.
pub fn walk_queue(memory: &impl Memory, at: u64, links: &mut Vec<u64>) -> Result<(), WorkerError> {
    let tail = word(memory, at, queue::TAIL)?;
    let counted = unsigned(memory, at, queue::COUNT)? as usize;
    if links.len() + counted > MAX_ENTRIES {
        return Err(WorkerError::TooManyEntries);
    }
    let (mut link, mut found) = (at, 0);
    while link != tail && found <= counted {
        link = word(memory, link, 0)?;
        links.push(link);
        found += 1;
    }
    require_count(found, counted as u64)
}
