//! Growable tables on `malloc`, each with a limit. When one is reached, they say so and go on.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering};

use whyhang_recorder_abi::layout::{Channel, MpiObject, Operation, RawArray};

unsafe extern "C" {
    fn realloc(old: *mut u8, size: usize) -> *mut u8;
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
    i32,
    u32,
    u64,
    [u64; 2],
    Channel,
    MpiObject,
    Operation,
    whyhang_recorder_abi::layout::RecordHeader,
    whyhang_recorder_abi::layout::CallSlot,
    crate::strict::Send,
    crate::strict::Transfer
);

pub struct Array<T> {
    items: *mut T,
    length: usize,
    capacity: usize,
}

impl<T: Zeroable> Array<T> {
    pub const EMPTY: Self = Self {
        items: core::ptr::dangling_mut(),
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
            self.items
        };
        // SAFETY: `old` is null or ours, and only the new part of the new block is cleared.
        unsafe {
            let items = realloc(old.cast(), capacity.checked_mul(size_of::<T>())?).cast::<T>();
            (!items.is_null()).then_some(())?;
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

    pub fn table(&self) -> RawArray {
        RawArray {
            address: self.items as u64,
            length: self.length as u64,
        }
    }

    /// Gives up the block, for a record to keep by its address.
    pub fn into_address(self) -> u64 {
        let array = core::mem::ManuallyDrop::new(self);
        if array.capacity == 0 {
            0
        } else {
            array.items as u64
        }
    }
}

impl<T> Drop for Array<T> {
    fn drop(&mut self) {
        if self.capacity > 0 {
            // SAFETY: the block is ours.
            unsafe { free(self.items.cast()) };
        }
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: this many items are allocated, and zero or written.
        unsafe { core::slice::from_raw_parts(self.items, self.length) }
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the array is borrowed uniquely.
        unsafe { core::slice::from_raw_parts_mut(self.items, self.length) }
    }
}

/// Bytes that only MPI reads and writes. Of its copies, one is freed.
#[derive(Clone, Copy)]
pub struct Block(usize);

impl Block {
    pub const NONE: Self = Self(0);

    pub fn new(size: usize) -> Option<Self> {
        // SAFETY: with null, it is `malloc`.
        let block = unsafe { realloc(core::ptr::null_mut(), size.max(1)) };
        (!block.is_null()).then_some(Self(block as usize))
    }

    pub fn address(self) -> usize {
        self.0
    }

    pub fn free(self) {
        // SAFETY: it is null or ours; see the type.
        unsafe { free(self.0 as _) };
    }
}

/// A value that one thread at a time works on, briefly and without calling MPI.
pub struct Locked<T>(AtomicBool, UnsafeCell<T>);

// SAFETY: it is reached only under the lock, and the recorder's tables belong to no thread.
unsafe impl<T> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(AtomicBool::new(false), UnsafeCell::new(value))
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        while self.0.swap(true, Ordering::Acquire) {
            crate::sys::yield_now();
        }
        // SAFETY: the lock is held.
        let result = work(unsafe { &mut *self.1.get() });
        self.0.store(false, Ordering::Release);
        result
    }
}

/// The members of a communicator, window or file, which the recorder allocates.
pub trait MemberList {
    /// None if they are the world's.
    fn member_list(&self) -> Option<&[i32]>;
    fn drop_members(&mut self);
}

impl MemberList for MpiObject {
    fn member_list(&self) -> Option<&[i32]> {
        let count = self.local_size as usize + self.remote_size as usize;
        // SAFETY: the address is only ever that of an `Array` of this length.
        (self.members != 0)
            .then(|| unsafe { core::slice::from_raw_parts(self.members as _, count) })
    }

    fn drop_members(&mut self) {
        // SAFETY: as above, or null; and it is forgotten at once.
        unsafe { free(core::mem::take(&mut self.members) as _) };
    }
}

/// Items that keep their index, and whose places are used again. Index 0 is never handed out.
pub struct Slab<T, const LIMIT: usize> {
    pub items: Array<T>,
    vacant: Array<u32>,
}

impl<T: Zeroable, const LIMIT: usize> Slab<T, LIMIT> {
    pub const EMPTY: Self = Self {
        items: Array::EMPTY,
        vacant: Array::EMPTY,
    };

    #[inline(always)]
    pub fn insert(&mut self, item: T) -> Option<u32> {
        let index = match self.vacant.last().copied() {
            Some(index) => self.vacant.resize(self.vacant.len() - 1).map(|()| index)?,
            None => {
                let index = Some(self.items.len().max(1)).filter(|&index| index <= LIMIT)?;
                self.items.resize(index + 1).map(|()| index as u32)?
            }
        };
        *self.get(index)? = item;
        Some(index)
    }

    #[inline(always)]
    pub fn get(&mut self, index: u32) -> Option<&mut T> {
        self.items.get_mut(index as usize).filter(|_| index != 0)
    }

    /// The caller marks the item as unused.
    #[inline(always)]
    pub fn release(&mut self, index: u32) {
        // Without memory for this, the place is merely not used again.
        let _ = self.vacant.push(index);
    }
}

/// Where probing for `key` begins, in a table whose length is a power of two.
#[inline(always)]
pub fn home(key: u64, length: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) as usize & length.wrapping_sub(1)
}

/// From keys to values, neither of them zero, by linear probing.
pub struct Map {
    cells: Array<[u64; 2]>,
    used: usize,
}

impl Map {
    pub const EMPTY: Self = Self {
        cells: Array::EMPTY,
        used: 0,
    };

    pub fn len(&self) -> usize {
        self.used
    }

    /// Where the key is, or the empty cell where it would go.
    #[inline(always)]
    fn find(&self, key: u64) -> Option<(usize, u32)> {
        let mut at = home(key, self.cells.len());
        loop {
            match *self.cells.get(at)? {
                [found, value] if found == key || found == 0 => return Some((at, value as u32)),
                _ => at = (at + 1) & (self.cells.len() - 1),
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<u32> {
        Some(self.find(key)?.1).filter(|&value| value != 0)
    }

    /// Gives the earlier value, or zero.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: u32) -> Option<u32> {
        if 4 * self.used >= self.cells.len() {
            self.grow()?;
        }
        let (at, earlier) = self.find(key).filter(|_| key != 0)?;
        *self.cells.get_mut(at)? = [key, value.into()];
        self.used += usize::from(earlier == 0);
        Some(earlier)
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let larger = Array::zeros((2 * self.cells.len()).max(64))?;
        for &cell in core::mem::replace(&mut self.cells, larger).iter() {
            let (at, _) = self.find(cell[0])?;
            *self.cells.get_mut(at)? = cell;
        }
        Some(())
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<u32> {
        let (mut hole, value) = self.find(key).filter(|&(_, value)| value != 0)?;
        let (mask, mut at) = (self.cells.len() - 1, hole);
        // Later cells of the run move up, unless that would put them before their home.
        loop {
            at = (at + 1) & mask;
            let cell = *self.cells.get(at)?;
            if cell[0] == 0 {
                break;
            }
            if at.wrapping_sub(home(cell[0], mask + 1)) & mask >= at.wrapping_sub(hole) & mask {
                *self.cells.get_mut(hole)? = cell;
                hole = at;
            }
        }
        *self.cells.get_mut(hole)? = [0; 2];
        self.used -= 1;
        Some(value)
    }
}
