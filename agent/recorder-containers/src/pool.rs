//! Numbered values that own memory.
#![allow(unsafe_code)]

use core::marker::PhantomData;

use super::array::RawBuffer;
use super::slab::Slab;

/// Like a [`Slab`], for values that must be dropped. It is itself never dropped.
pub struct Pool<T, const LIMIT: usize>(Slab<u64, LIMIT>, PhantomData<T>);

impl<T, const LIMIT: usize> Pool<T, LIMIT> {
    pub const EMPTY: Self = Self(Slab::EMPTY, PhantomData);

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Option<u32> {
        let index = self.0.insert(0)?;
        let Some(place) = leak(value) else {
            self.0.release(index);
            return None;
        };
        *self.0.get(index)? = &raw mut *place as u64;
        Some(index)
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        // SAFETY: an item is zero, or the address of a value that the pool owns.
        unsafe { (*self.0.items.get(index as usize)? as *const T).as_ref() }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        // SAFETY: as above, and the pool is borrowed uniquely.
        unsafe { (*self.0.get(index)? as *mut T).as_mut() }
    }

    #[inline(always)]
    pub fn remove(&mut self, index: u32) -> Option<T> {
        let address = Some(core::mem::take(self.0.get(index)?)).filter(|&it| it != 0)?;
        self.0.release(index);
        // SAFETY: as above, and the pool has just forgotten it.
        let value = unsafe { (address as *const T).read() };
        RawBuffer::at(address as usize).free();
        Some(value)
    }
}

/// Moves a value to the heap for good.
#[inline(always)]
pub fn leak<'a, T>(value: T) -> Option<&'a mut T> {
    const { assert!(align_of::<T>() <= 16) };
    let place = RawBuffer::new(size_of::<T>())?.address() as *mut T;
    // SAFETY: the block is new, and has the value's size and alignment.
    unsafe {
        place.write(value);
        Some(&mut *place)
    }
}
