//! A worker's pool of requests. Open MPI keeps those of `MPI_Send` and `MPI_Recv` on the stack instead.

use std::collections::HashSet;

use whyhang_target::memory::Memory;

use super::fields::{WorkerError, require, unsigned, word};
use super::layout::{WorkerLayout, pool, request};
use crate::rank_queues::MAX_ENTRIES;

/// A pool keeps the requests that are finished too, and its chunks have 128 or more.
const MAX_POOL_ELEMENTS: u64 = 4 * MAX_ENTRIES as u64;
const MAX_POOL_CHUNKS: usize = 1 << 16;

/// Those that are in use, and whose flags are wanted.
pub fn requests(
    memory: &impl Memory,
    layout: &WorkerLayout,
    worker: u64,
    is_wanted: fn(u32) -> bool,
) -> Result<Vec<u64>, WorkerError> {
    let owner = worker.wrapping_add(layout.request_pool);
    let data = word(memory, owner, pool::DATA)?;
    let stride = word(memory, data, pool::ELEMENT_SIZE)?
        .checked_next_multiple_of(word(memory, data, pool::ALIGNMENT)?)
        .filter(|&stride| stride > layout.receive_tag)
        .ok_or(WorkerError::Inconsistent)?;
    let (mut found, mut chunks, mut total) = (Vec::new(), HashSet::new(), 0);
    let mut chunk = word(memory, data, layout.pool_chunks)?;
    while chunk != 0 {
        require(chunks.insert(chunk))?;
        let first = word(memory, chunk, pool::CHUNK_ELEMENTS)?;
        let count = u64::from(unsigned(memory, chunk, pool::CHUNK_COUNT)?);
        total += count;
        if total > MAX_POOL_ELEMENTS || chunks.len() > MAX_POOL_CHUNKS {
            return Err(WorkerError::TooManyEntries);
        }
        for element in (0..count).map(|index| first.wrapping_add(index.wrapping_mul(stride))) {
            let address = element.wrapping_add(pool::ELEMENT_HEADER);
            if word(memory, element, 0)? == owner
                && is_wanted(unsigned(memory, address, request::FLAGS)?)
            {
                found.push(address);
            }
        }
        chunk = word(memory, chunk, pool::NEXT_CHUNK)?;
    }
    Ok(found)
}
