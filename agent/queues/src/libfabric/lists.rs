//! libfabric's lists and sparse arrays.

use std::collections::HashSet;

use whyhang_target::memory::Memory;

use super::fields::{ReadError, require, table, words};
use crate::rank_queues::MAX_ENTRIES;

/// `ofi_dyn_arr` and `index_map` start with pointers to this many chunks, of as many items each.
pub const CHUNKS: usize = 1024;

/// Counts what one reading visits in all lists together, since damaged ones may share entries.
pub struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(MAX_ENTRIES)
    }
}

impl Budget {
    pub fn spend(&mut self) -> Result<(), ReadError> {
        self.0 = self.0.checked_sub(1).ok_or(ReadError::TooManyEntries)?;
        Ok(())
    }
}

/// Walks the `slist` with these ends. `visit` gives the link of the entry that it has read.
pub fn walk_slist(
    [head, tail]: [u64; 2],
    budget: &mut Budget,
    mut visit: impl FnMut(u64) -> Result<u64, ReadError>,
) -> Result<(), ReadError> {
    let (mut entry, mut last) = (head, 0);
    // Brent's test: a cycle leads back to the entry that was noted at a power of two.
    let (mut noted, mut count) = (0, 0usize);
    while entry != 0 {
        budget.spend()?;
        require(entry != noted)?;
        count += 1;
        if count.is_power_of_two() {
            noted = entry;
        }
        (last, entry) = (entry, visit(entry)?);
    }
    require(last == tail)
}

/// The links on the `dlist` at `head`. Each must point back to the one before, which excludes cycles.
pub fn dlist(memory: &impl Memory, head: u64, budget: &mut Budget) -> Result<Vec<u64>, ReadError> {
    let [mut link, tail] = words(memory, head, 0)?;
    let (mut links, mut last) = (Vec::new(), head);
    while link != head {
        budget.spend()?;
        let [next, previous] = words(memory, link, 0)?;
        require(previous == last)?;
        links.push(link);
        (last, link) = (link, next);
    }
    require(last == tail).map(|()| links)
}

/// The addresses of those items of a sparse array that are not all zero. Each has `N` words.
pub fn used_items<const N: usize>(
    memory: &impl Memory,
    array: u64,
) -> Result<Vec<(u64, [u64; N])>, ReadError> {
    let mut used = Vec::new();
    let mut chunks = table(memory, array, CHUNKS)?;
    chunks.retain(|&chunk| chunk != 0);
    require(chunks.iter().collect::<HashSet<_>>().len() == chunks.len())?;
    for chunk in chunks {
        let items = table(memory, chunk, CHUNKS * N)?;
        let items = (0..).step_by(8 * N).zip(items.as_chunks().0);
        let items = items.filter(|(_, item)| **item != [0; N]);
        used.extend(items.map(|(offset, item)| (chunk.wrapping_add(offset), *item)));
    }
    Ok(used)
}
