//! An array whose items keep their index.

use super::array::{Array, Zeroable};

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
