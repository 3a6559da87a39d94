//! A digest of the bytes in a buffer. It depends on the processor, and never leaves the rank.
#![allow(unsafe_code)]

use core::ops::Range;

use whyhang_recorder_arch as arch;

use super::layout::Layout;
use crate::record::{self, ThreadSlot};
use crate::sys;

/// Of a buffer whose gaps are not all mapped, as between a variable and a block on the heap.
const MAX_PROBED_BLOCKS: usize = 64;
const KEYS: [u64; 4] = [
    0x2d35_8dcc_aa6c_78a5,
    0x8bb8_4b93_962e_acc9,
    0x4b33_a62e_d433_d4a3,
    0x4d5a_2da5_1de1_aa47,
];

/// None if the memory cannot be read. It may be a GPU's, or have been freed too early.
pub fn digest(layout: &Layout) -> Option<u64> {
    let blocks = || layout.runs().iter().flat_map(|run| run.blocks());
    let has_readable_blocks =
        || blocks().nth(MAX_PROBED_BLOCKS).is_none() && blocks().all(is_readable);
    (is_readable(layout.bounds()?) || has_readable_blocks()).then_some(())?;
    let mut state = KEYS[0];
    for run in layout.runs() {
        for block in run.blocks() {
            // SAFETY: it is mapped, and the program has given it to MPI to read.
            let bytes = unsafe { core::slice::from_raw_parts(block.start as _, run.length as _) };
            state = absorb(state, bytes);
        }
    }
    Some(state)
}

#[inline(always)]
fn is_readable(range: Range<i64>) -> bool {
    let Range { start, end } = range.start as usize..range.end as usize;
    let is_on_stack = || {
        let here = &raw const start as usize;
        let stack = ThreadSlot::current().map(|thread| thread.stack());
        stack.is_some_and(|stack| stack.contains(&here) && here < start && end <= stack.end)
    };
    range.start > 0
        && (record::is_data(start, end) || is_on_stack() || sys::is_all_readable(start..end))
}

#[inline(always)]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
fn absorb(mut state: u64, mut bytes: &[u8]) -> u64 {
    let (lines, rest) = bytes.as_chunks();
    if let Some(hashed) = (!lines.is_empty())
        .then(|| arch::hash_lines(state, lines))
        .flatten()
    {
        (state, bytes) = (hashed, rest);
    }
    let ((words, rest), word) = (bytes.as_chunks::<8>(), u64::from_ne_bytes);
    state = (words.iter()).fold(state, |all, &it| mix(all ^ word(it), KEYS[1]) ^ KEYS[2]);
    match rest.iter().fold(1, |all, &byte| all << 8 | u64::from(byte)) {
        1 => state,
        last => mix(state ^ last, KEYS[3]),
    }
}
