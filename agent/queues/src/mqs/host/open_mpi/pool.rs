//! Open MPI's pools of requests.

use std::collections::HashMap;

use crate::mqs::host::target::TargetRank;
use crate::rank_queues::MAX_ENTRIES;

const ACTIVE: i32 = 2;

/// The items of an `opal_list_t`, if it is as long as it says.
pub fn list_items(
    target: &TargetRank,
    list: u64,
    [sentinel, length, next]: [u64; 3],
) -> Option<Vec<u64>> {
    let length = target
        .word(list, length)
        .filter(|&n| n <= MAX_ENTRIES as u64)?;
    let (end, mut items) = (list.wrapping_add(sentinel), Vec::new());
    let mut item = target.word(end, next)?;
    for _ in 0..length {
        items.push(Some(item).filter(|&item| item != end)?);
        item = target.word(item, next)?;
    }
    (item == end).then_some(items)
}

/// A list's sentinel and length, and an item's link.
pub fn list_offsets(target: &TargetRank) -> Option<[u64; 3]> {
    let [sentinel, length] =
        target.offsets("opal_list_t", ["opal_list_sentinel", "opal_list_length"])?;
    Some([
        sentinel,
        length,
        target.offsets("opal_list_item_t", ["opal_list_next"])?[0],
    ])
}

/// The active requests of a pool, by the address of their communicator.
pub fn active_requests(target: &TargetRank, pool: &str) -> Option<HashMap<u64, Vec<u64>>> {
    let [state, communicator] =
        target.offsets("mca_pml_base_request_t", ["req_ompi.req_state", "req_comm"])?;
    let pool = target.symbol(pool)?;
    let fields = [
        "fl_allocations",
        "fl_frag_size",
        "fl_frag_alignment",
        "fl_num_per_alloc",
        "fl_num_allocated",
    ];
    let [chunks, fields @ ..] = target.offsets("opal_free_list_t", fields)?;
    let [size, alignment, per_chunk, total] = fields.map(|at| target.word(pool, at));
    let (alignment, per_chunk) = (alignment?, per_chunk?);
    let stride = size?.checked_next_multiple_of(alignment)?;
    let total = total.filter(|&n| n <= MAX_ENTRIES as u64)?;
    let chunk_header = target.layout("opal_free_list_item_t")?.size;

    let chunks = list_items(target, pool + chunks, list_offsets(target)?)?;
    let mut active = HashMap::<_, Vec<_>>::new();
    for (index, chunk) in chunks.iter().enumerate() {
        // Only the first chunk may have another size.
        let count = match index {
            0 => total.checked_sub(per_chunk.checked_mul(chunks.len() as u64 - 1)?)?,
            _ => per_chunk,
        };
        let first = chunk
            .checked_add(chunk_header)?
            .checked_next_multiple_of(alignment)?;
        for request in (0..count).map(|item| first.wrapping_add(item.wrapping_mul(stride))) {
            if target.int(request, state)? == ACTIVE {
                active
                    .entry(target.word(request, communicator)?)
                    .or_default()
                    .push(request);
            }
        }
    }
    Some(active)
}
