//! A hash table of numbers.

use super::array::Array;
use super::hash::hash_index;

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

    pub fn is_empty(&self) -> bool {
        self.used == 0
    }

    /// Where the key is, or the empty cell where it would go.
    #[inline(always)]
    fn find(&self, key: u64) -> Option<(usize, u32)> {
        let mut at = hash_index(key, self.cells.len());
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
        // Later cells of the run move up, unless that would put them before their hash index.
        loop {
            at = (at + 1) & mask;
            let cell = *self.cells.get(at)?;
            if cell[0] == 0 {
                break;
            }
            if at.wrapping_sub(hash_index(cell[0], mask + 1)) & mask >= at.wrapping_sub(hole) & mask
            {
                *self.cells.get_mut(hole)? = cell;
                hole = at;
            }
        }
        *self.cells.get_mut(hole)? = [0; 2];
        self.used -= 1;
        Some(value)
    }
}
