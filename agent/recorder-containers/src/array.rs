//! A growable array, and a buffer of bytes.
#![allow(unsafe_code)]

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use whyhang_recorder_abi::layout::{
    CallSlot, Channel, HistoryHeader, MpiObject, ObjectCounts, Operation, PathNode,
    PersistentRequest, RawArray, RecordHeader,
};
use whyhang_trace::Data;

unsafe extern "C" {
    fn realloc(old: *mut u8, size: usize) -> *mut u8;
    fn calloc(count: usize, size: usize) -> *mut u8;
    fn free(old: *mut u8);
}

/// # Safety
/// All zeros must be a valid value.
pub unsafe trait Zeroable: Copy {
    // SAFETY: the trait's promise.
    const ZERO: Self = unsafe { core::mem::zeroed() };
}

macro_rules! zeroable {
    ($($type:ty),*) => {$(
        // SAFETY: it is made of plain numbers.
        unsafe impl Zeroable for $type {}
    )*};
}
zeroable!(
    Data,
    HistoryHeader,
    ObjectCounts,
    PathNode,
    PersistentRequest
);
zeroable!(u8, u16, i32, u32, i64, u64, [u64; 2]);
zeroable!(CallSlot, Channel, MpiObject, Operation, RecordHeader);

pub struct Array<T> {
    items: NonNull<T>,
    length: usize,
    capacity: usize,
}

impl<T: Zeroable> Array<T> {
    pub const EMPTY: Self = Self {
        items: NonNull::dangling(),
        length: 0,
        capacity: 0,
    };

    /// Items that were never used are zero. Others keep what they held.
    #[inline(always)]
    pub fn resize(&mut self, length: usize) -> Option<()> {
        if length > self.capacity {
            self.grow(length)?;
        }
        self.length = length;
        Some(())
    }

    #[cold]
    fn grow(&mut self, length: usize) -> Option<()> {
        let capacity = length.max(2 * self.capacity);
        let old = if self.capacity == 0 {
            core::ptr::null_mut()
        } else {
            self.items.as_ptr()
        };
        // SAFETY: `old` is null or ours, and only the new part of the new block is cleared.
        unsafe {
            let items = realloc(old.cast(), capacity.checked_mul(size_of::<T>())?).cast::<T>();
            let items = NonNull::new(items)?;
            items
                .add(self.capacity)
                .write_bytes(0, capacity - self.capacity);
            (self.items, self.capacity) = (items, capacity);
        }
        Some(())
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) -> Option<()> {
        self.resize(self.length + 1)?;
        self.last_mut().map(|last| *last = item)
    }

    pub fn extend(&mut self, items: &[T]) -> Option<()> {
        items.iter().try_for_each(|&item| self.push(item))
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        self.swap_remove(self.length.checked_sub(1)?)
    }

    pub fn swap_remove(&mut self, index: usize) -> Option<T> {
        let last = *self.last()?;
        let item = core::mem::replace(self.get_mut(index)?, last);
        self.length -= 1;
        Some(item)
    }

    pub fn zeros(length: usize) -> Option<Self> {
        let mut array = Self::EMPTY;
        array.resize(length).map(|()| array)
    }

    /// Up to this length it never moves. Pages that it has not yet used take no memory.
    pub fn reserved(capacity: usize) -> Option<Self> {
        // SAFETY: it takes two numbers.
        let items = unsafe { calloc(capacity, size_of::<T>()) }.cast::<T>();
        Some(Self {
            items: NonNull::new(items)?,
            length: 0,
            capacity,
        })
    }

    pub fn as_raw(&self) -> RawArray {
        RawArray {
            address: self.items.as_ptr() as u64,
            length: self.length as u64,
        }
    }

    /// Gives up the block, for a record to keep by its address.
    pub fn into_address(self) -> u64 {
        let array = core::mem::ManuallyDrop::new(self);
        if array.capacity == 0 {
            0
        } else {
            array.items.as_ptr() as u64
        }
    }
}

impl<T> Array<T> {
    /// # Safety
    /// `address` must come from `into_address`, and must not be used again.
    pub unsafe fn free_address(address: u64) {
        // SAFETY: the caller's promise.
        unsafe { free(address as _) };
    }
}

impl<T> Drop for Array<T> {
    fn drop(&mut self) {
        if self.capacity > 0 {
            // SAFETY: the block is ours.
            unsafe { free(self.items.as_ptr().cast()) };
        }
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: this many items are allocated, and zero or written.
        unsafe { core::slice::from_raw_parts(self.items.as_ptr(), self.length) }
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the array is borrowed uniquely.
        unsafe { core::slice::from_raw_parts_mut(self.items.as_ptr(), self.length) }
    }
}

/// Bytes that only MPI reads and writes. Of its copies, one is freed.
#[derive(Clone, Copy)]
pub struct RawBuffer(usize);

impl RawBuffer {
    pub const NONE: Self = Self(0);

    pub fn new(size: usize) -> Option<Self> {
        // SAFETY: with null, it is `malloc`.
        let block = unsafe { realloc(core::ptr::null_mut(), size.max(1)) };
        (!block.is_null()).then_some(Self(block as usize))
    }

    /// The reverse of `address`.
    pub(super) fn at(address: usize) -> Self {
        Self(address)
    }

    pub fn address(self) -> usize {
        self.0
    }

    pub fn free(self) {
        // SAFETY: it is null or ours; see the type.
        unsafe { free(self.0 as _) };
    }
}
