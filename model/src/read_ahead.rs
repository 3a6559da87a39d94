//! Fetching memory before it is needed.
//!
//! Where a million ranks all differ, nearly every look at one misses the processor's cache. A short
//! loop that only reads has many such misses under way at once, and a loop that does the work has one.

const CACHE_LINE: usize = 64;
const MAX_LINES: usize = 16;

/// Brings the start of `items` into the cache. `field` reads any part of an item.
#[inline]
pub fn read_ahead<T>(items: &[T], field: impl Fn(&T) -> u64) {
    let step = (CACHE_LINE / size_of::<T>().max(1)).max(1);
    let (mut at, mut sum) = (0, items.last().map_or(0, &field));
    while at < items.len().min(step * MAX_LINES) {
        sum ^= field(&items[at]);
        at += step;
    }
    std::hint::black_box(sum);
}
