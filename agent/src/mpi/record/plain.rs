//! Reading the recorder's structures from bytes.

use std::sync::atomic::{Ordering, fence};

use whyhang_recorder_abi::layout::{
    CallSlot, Channel, MpiObject, Operation, RawArray, RecordHeader,
};
use whyhang_target::memory::Memory;

/// # Safety
/// It must have no padding, and any bytes must be a valid value.
#[allow(unsafe_code)]
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($type:ty),*) => {$(
        #[allow(unsafe_code)]
        // SAFETY: it is made of plain numbers.
        unsafe impl $crate::mpi::record::plain::Plain for $type {}
    )*};
}
pub(crate) use plain;

plain!(
    i32,
    u64,
    RecordHeader,
    CallSlot,
    MpiObject,
    Operation,
    Channel
);

/// All of the table, or nothing. The recorder's own limits are below `limit`.
pub fn read_table<T: Plain>(memory: &impl Memory, table: RawArray, limit: usize) -> Option<Vec<T>> {
    let length = usize::try_from(table.length)
        .ok()
        .filter(|&length| length <= limit)?;
    let bytes = memory.bytes(table.address, length * size_of::<T>());
    // A later reading is never the older one. The words of one reading are loaded in any order.
    fence(Ordering::Acquire);
    #[allow(unsafe_code)]
    // SAFETY: each chunk is as long as a `T`, and any bytes are one.
    let value = |chunk: &[u8]| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() };
    let items: Vec<_> = bytes.chunks_exact(size_of::<T>()).map(value).collect();
    (items.len() == length).then_some(items)
}

pub fn read_one<T: Plain>(memory: &impl Memory, address: u64) -> Option<T> {
    read_table(memory, RawArray { address, length: 1 }, 1)?.pop()
}

#[cfg(test)]
pub fn bytes_of<T: Plain>(items: &[T]) -> &[u8] {
    #[allow(unsafe_code)]
    // SAFETY: there is no padding, so all of these bytes are initialised.
    unsafe {
        std::slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items))
    }
}
