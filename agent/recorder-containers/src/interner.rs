//! A table that gives each distinct item a small number.

use whyhang_recorder_abi::layout::PathNode;

use super::array::{Array, Zeroable};
use super::hash::hash_index;

pub trait Keyed: Zeroable {
    fn key(&self) -> [u64; 2];
}

impl Keyed for PathNode {
    #[inline(always)]
    fn key(&self) -> [u64; 2] {
        [self.frame, self.callers]
    }
}

/// Its items never move. Number 0 is never handed out. `LIMIT` is a power of two that fits a `u16`.
pub struct Interner<T, const LIMIT: usize> {
    pub items: Array<T>,
    /// The items' numbers, by linear probing.
    cells: Array<u16>,
}

impl<T: Keyed, const LIMIT: usize> Interner<T, LIMIT> {
    pub const EMPTY: Self = Self {
        items: Array::EMPTY,
        cells: Array::EMPTY,
    };

    /// The cell that has the key's number, or would have it.
    #[inline(always)]
    fn cell(&self, key: [u64; 2]) -> Option<(usize, u16)> {
        let mut at = hash_index(key[0] ^ key[1].rotate_left(20), 2 * LIMIT);
        loop {
            let number = *self.cells.get(at)?;
            if number == 0 || self.items.get(usize::from(number))?.key() == key {
                return Some((at, number));
            }
            at = (at + 1) % (2 * LIMIT);
        }
    }

    #[inline(always)]
    pub fn find(&self, key: [u64; 2]) -> Option<u16> {
        Some(self.cell(key)?.1).filter(|&number| number != 0)
    }

    /// Takes the place of an item with the same key.
    pub fn insert(&mut self, item: T) -> Option<u16> {
        if self.cells.is_empty() {
            self.items = Array::reserved(LIMIT)?;
            self.items.resize(1)?;
            self.cells = Array::zeros(2 * LIMIT)?;
        }
        let (at, mut number) = self.cell(item.key())?;
        if number == 0 {
            number = (self.room() > 0).then_some(self.items.len() as u16)?;
            self.items.push(item)?;
            *self.cells.get_mut(at)? = number;
        }
        *self.items.get_mut(usize::from(number))? = item;
        Some(number)
    }

    /// How many more items fit.
    pub fn room(&self) -> usize {
        LIMIT - self.items.len()
    }

    pub fn clear(&mut self) {
        self.cells.fill(0);
        self.items.resize(self.items.len().min(1));
    }
}
