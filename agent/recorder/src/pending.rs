//! The operations that have a request, in one table that is probed linearly by handle.
//!
//! MPI may give a handle out again before the thread that finished it has come back here. Both
//! are then in the table, and the older is found first.

use crate::layout::{Operation, Table};
use crate::store::{Array, home};

const MAX_CELLS: usize = 1 << 21;

pub struct Pending {
    cells: Array<Operation>,
    used: usize,
}

impl Pending {
    pub const EMPTY: Self = Self {
        cells: Array::EMPTY,
        used: 0,
    };

    pub fn table(&self) -> Table {
        self.cells.table()
    }

    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        2 * self.used >= self.cells.len()
    }

    #[cold]
    pub fn grow(&mut self) -> Option<()> {
        let length = Some((2 * self.cells.len()).max(128)).filter(|&length| length <= MAX_CELLS)?;
        let old = core::mem::replace(&mut self.cells, Array::zeros(length)?);
        self.used = 0;
        for operation in old.iter().filter(|cell| cell.kind != Operation::NONE) {
            *self.vacancy(operation.handle)? = *operation;
        }
        Some(())
    }

    #[inline(always)]
    fn probe(&self, handle: u64, stop: impl Fn(&Operation) -> bool) -> Option<usize> {
        let mut at = home(handle, self.cells.len());
        while !stop(self.cells.get(at)?) {
            at = (at + 1) & (self.cells.len() - 1);
        }
        Some(at)
    }

    /// The caller fills it, and has seen to it that the table is not crowded.
    #[inline(always)]
    pub fn vacancy(&mut self, handle: u64) -> Option<&mut Operation> {
        let at = self.probe(handle, |cell| cell.kind == Operation::NONE)?;
        self.used += 1;
        self.cells.get_mut(at)
    }

    #[inline(always)]
    pub fn find(&mut self, handle: u64) -> Option<(usize, &mut Operation)> {
        let at = self.probe(handle, |cell| {
            cell.kind == Operation::NONE || cell.handle == handle
        })?;
        Some((
            at,
            self.cells
                .get_mut(at)
                .filter(|cell| cell.kind != Operation::NONE)?,
        ))
    }

    /// Later cells of the run move up, unless that would put them before their home.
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
            if distance(home(cell.handle, length), at) >= distance(hole, at) {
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
