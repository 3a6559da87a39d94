//! The operations that have a request, in one table that is probed linearly by handle.
//!
//! MPI may give a handle out again while the call that finished it is still under way in another
//! thread. Both are then in the table, so such a call first claims the operations that it is given.

use whyhang_recorder_abi::layout::{Operation, RawArray};
use whyhang_recorder_containers::{Array, hash_index};

const MAX_CELLS: usize = 1 << 21;
/// The bits of an operation's flags from this one on say which call has claimed it.
const CLAIMANT_SHIFT: u32 = 16;

pub struct RequestTable {
    cells: Array<Operation>,
    used: usize,
}

impl RequestTable {
    pub const EMPTY: Self = Self {
        cells: Array::EMPTY,
        used: 0,
    };

    pub fn as_raw(&self) -> RawArray {
        self.cells.as_raw()
    }

    #[inline(always)]
    pub fn needs_to_grow(&self) -> bool {
        2 * self.used >= self.cells.len()
    }

    #[cold]
    pub fn grow(&mut self) -> Option<()> {
        let length = Some((2 * self.cells.len()).max(128)).filter(|&length| length <= MAX_CELLS)?;
        let old = core::mem::replace(&mut self.cells, Array::zeros(length)?);
        self.used = 0;
        for operation in old.iter().filter(|cell| cell.kind != Operation::NONE) {
            *self.insert(operation.handle)? = *operation;
        }
        Some(())
    }

    #[inline(always)]
    fn probe(&self, handle: u64, stop: impl Fn(&Operation) -> bool) -> Option<usize> {
        let mut at = hash_index(handle, self.cells.len());
        while !stop(self.cells.get(at)?) {
            at = (at + 1) & (self.cells.len() - 1);
        }
        Some(at)
    }

    /// Gives an empty cell for the caller to fill. The table must not need to grow.
    #[inline(always)]
    pub fn insert(&mut self, handle: u64) -> Option<&mut Operation> {
        let at = self.probe(handle, |cell| cell.kind == Operation::NONE)?;
        self.used += 1;
        self.cells.get_mut(at)
    }

    pub fn at(&mut self, place: usize) -> Option<&mut Operation> {
        self.cells.get_mut(place)
    }

    /// `claimant` is zero for an operation that no call has claimed.
    #[inline(always)]
    pub fn find(&mut self, handle: u64, claimant: u32) -> Option<(usize, &mut Operation)> {
        self.find_where(handle, |cell| cell.flags >> CLAIMANT_SHIFT == claimant)
    }

    /// Another thread may cancel a request that one waits for.
    pub fn find_any(&mut self, handle: u64) -> Option<(usize, &mut Operation)> {
        let is_unclaimed = self.find(handle, 0).is_some();
        self.find_where(handle, |cell| {
            !is_unclaimed || cell.flags >> CLAIMANT_SHIFT == 0
        })
    }

    #[inline(always)]
    fn find_where(
        &mut self,
        handle: u64,
        wanted: impl Fn(&Operation) -> bool,
    ) -> Option<(usize, &mut Operation)> {
        let at = self.probe(handle, |cell| {
            cell.kind == Operation::NONE || (cell.handle == handle && wanted(cell))
        })?;
        let cell = self.cells.get_mut(at)?;
        (cell.kind != Operation::NONE).then_some((at, cell))
    }

    #[inline(never)]
    pub fn pass_claims(&mut self, handles: &[u64], from: u32, to: u32) {
        for &handle in handles {
            if let Some((_, cell)) = self.find(handle, from) {
                cell.flags ^= (from ^ to) << CLAIMANT_SHIFT;
            }
        }
    }

    /// Later cells of the run move up, unless that would put them before their hash index.
    #[inline(always)]
    pub fn remove(&mut self, mut hole: usize) -> Option<()> {
        let (length, mut at) = (self.cells.len(), hole);
        let distance = |from: usize, to: usize| to.wrapping_sub(from) & length.wrapping_sub(1);
        loop {
            at = distance(0, at + 1);
            let cell = self.cells.get(at)?;
            if cell.kind == Operation::NONE {
                break;
            }
            if distance(hash_index(cell.handle, length), at) >= distance(hole, at) {
                let moved = *cell;
                *self.cells.get_mut(hole)? = moved;
                hole = at;
            }
        }
        self.cells.get_mut(hole)?.kind = Operation::NONE;
        self.used -= 1;
        Some(())
    }
}
