//! The completion queue that providers share (`util_cq`).
//!
//! A receive whose message was there already completes at once. It then waits here, and stays
//! pending for MPI, until the rank next makes progress.

use whyhang_target::memory::Memory;

use super::fields::{ReadError, find_field, require, word, words};
use super::operation::{Operation, State};

/// `FI_TAGGED | FI_RECV`.
const TAGGED_RECEIVE: u64 = 1 << 3 | 1 << 10;
/// `FI_REMOTE_CQ_DATA`.
pub const HAS_DATA: u64 = 1 << 17;
/// `UTIL_FLAG_AUX`: the slot stands for errors or overflow, which are kept elsewhere.
const PLACEHOLDER: u64 = 1 << 60;
/// The default is 1,024.
const MAX_SLOTS: u64 = 1 << 20;
const MAX_QUEUE_BYTES: usize = 1024;
const FIRST_SLOT: u64 = 32;
const SLOT_BYTES: u64 = 48;

/// Where the queue points to its ring.
pub fn find_ring(memory: &impl Memory, queue: u64) -> Option<u64> {
    find_field(memory, queue, MAX_QUEUE_BYTES, |_, ring| {
        counters(memory, ring).is_ok_and(|[size, _, read, _]| size > 1 && read > 0)
    })
}

fn counters(memory: &impl Memory, ring: u64) -> Result<[u64; 4], ReadError> {
    let counters @ [size, mask, read, written] = words(memory, ring, 0)?;
    require(size.is_power_of_two() && size <= MAX_SLOTS && mask == size - 1)?;
    require(written.wrapping_sub(read) <= size).map(|()| counters)
}

/// Adds the completed receives to `list`, which has the unexpected messages.
///
/// Every probe passes through the ring, so `memory` must not be one that is watched for changes.
pub fn add_receives(
    memory: &impl Memory,
    queue: u64,
    ring: u64,
    list: &mut Vec<Operation>,
) -> Result<(), ReadError> {
    let ring = word(memory, queue, ring)?;
    let [_, mask, read, written] = counters(memory, ring)?;
    let unexpected = list.iter().filter(|it| it.state != State::Posted);
    let mut unexpected = Vec::from_iter(unexpected.map(|it| (it.tag, it.data)));
    unexpected.sort_unstable();
    for index in 0..written.wrapping_sub(read) {
        let slot = FIRST_SLOT + (read.wrapping_add(index) & mask) * SLOT_BYTES;
        let [context, flags, bytes, buffer, data, tag] = words(memory, ring, slot)?;
        let data = (flags & HAS_DATA != 0).then_some(data);
        let is_probe = buffer == 0 && unexpected.binary_search(&(tag, data)).is_ok();
        if flags & (TAGGED_RECEIVE | PLACEHOLDER) == TAGGED_RECEIVE && !is_probe {
            let receive = Operation::new(State::Matched, u64::MAX, tag, bytes, context);
            list.push(Operation { data, ..receive });
        }
    }
    Ok(())
}
