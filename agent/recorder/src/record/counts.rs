//! The table of each communicator's latest counts.
#![allow(unsafe_code)]

use whyhang_recorder_abi::layout::{
    CountSummary, KEPT_COUNTS, MAX_COUNTED_OBJECTS, MAX_RUNS, ObjectCounts, Operation,
    RecordedCounts,
};
use whyhang_recorder_arch::order_stores;
use whyhang_recorder_containers::Array;

use super::header::header;

pub struct CountTable {
    objects: Array<ObjectCounts>,
    /// By an object's index, its place in `objects` plus one. A later object inherits it.
    places: Array<u32>,
    allocated_words: usize,
}

impl CountTable {
    pub const EMPTY: Self = Self {
        objects: Array::EMPTY,
        places: Array::EMPTY,
        allocated_words: 0,
    };

    /// None if there is no room. The call is then not compared.
    #[inline(always)]
    pub fn add(&mut self, call: &Operation, summary: CountSummary, runs: &[u64]) -> Option<()> {
        let place = match self.places.get(call.object_index as usize) {
            Some(&place @ 1..) => place as usize - 1,
            _ => self.new_place(call.object_index as usize)?,
        };
        let counts = self.objects.get_mut(place)?;
        if counts.object != call.object {
            counts.calls.iter_mut().for_each(|entry| entry.first = 0);
            order_stores();
            counts.object = call.object;
        }
        let latest = &mut counts.calls[counts.latest as usize % KEPT_COUNTS];
        if latest.first != 0
            && latest.last + 1 == call.number
            && latest.summary == summary
            && (runs.is_empty() && latest.runs.length == 0 || words(latest) == runs)
        {
            latest.last = call.number;
            return Some(());
        }
        counts.latest += 1;
        let entry = &mut counts.calls[counts.latest as usize % KEPT_COUNTS];
        // An agent may look at any instant.
        entry.first = 0;
        order_stores();
        if runs.len() as u64 > entry.capacity {
            grow(entry, runs.len(), &mut self.allocated_words)?;
        }
        (entry.last, entry.summary, entry.runs.length) = (call.number, summary, runs.len() as u64);
        (words(entry).iter_mut().zip(runs)).for_each(|(to, from)| *to = *from);
        order_stores();
        entry.first = call.number;
        Some(())
    }

    #[cold]
    fn new_place(&mut self, index: usize) -> Option<usize> {
        let place = Some(self.objects.len()).filter(|&place| place < MAX_COUNTED_OBJECTS)?;
        self.places.resize(self.places.len().max(index + 1))?;
        self.objects.resize(place + 1)?;
        *self.places.get_mut(index)? = place as u32 + 1;
        order_stores();
        // SAFETY: whoever has the state is the only one to write this field.
        unsafe { (*header()).counts = self.objects.as_raw() };
        Some(place)
    }
}

#[inline(always)]
fn words(entry: &mut RecordedCounts) -> &mut [u64] {
    match entry.runs.address {
        0 => &mut [],
        // SAFETY: the block is from `grow`, and the length is never more than its capacity.
        block => unsafe { core::slice::from_raw_parts_mut(block as _, entry.runs.length as usize) },
    }
}

#[cold]
fn grow(entry: &mut RecordedCounts, length: usize, allocated: &mut usize) -> Option<()> {
    let total = *allocated - entry.capacity as usize + length;
    (total <= 2 * MAX_RUNS).then_some(())?;
    let block = Array::<u64>::zeros(length)?.into_address();
    // SAFETY: the old address is null or from an earlier call, and is forgotten here.
    unsafe { Array::<u64>::free_address(core::mem::replace(&mut entry.runs.address, block)) };
    (entry.capacity, *allocated) = (length as u64, total);
    Some(())
}
