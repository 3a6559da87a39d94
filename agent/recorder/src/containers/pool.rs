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
        const { assert!(align_of::<T>() <= 16) };
        let block = RawBuffer::new(size_of::<T>())?;
        let index = self.0.insert(block.address() as u64);
        match index {
            // SAFETY: the block is new, and has the value's size and alignment.
            Some(_) => unsafe { (block.address() as *mut T).write(value) },
            None => block.free(),
        }
        index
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
