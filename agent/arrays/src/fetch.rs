//! The elements for a front end that draws or saves them.

use whyhang_model::debug::array::{ArrayData, ArrayPart, MAX_CELLS, MAX_PIECE_BYTES};
use whyhang_model::debug::{EvalError, Fact};
use whyhang_target::memory::Memory;

use crate::array::Array;
use crate::block::Result;

impl Array {
    pub fn fetch(&self, memory: &dyn Memory, part: &ArrayPart) -> Result<Fact> {
        let data = match part {
            ArrayPart::Shape => ArrayData::None,
            &ArrayPart::Elements(start) => {
                let element = self.element().portable();
                let count = MAX_PIECE_BYTES as usize / element.size();
                ArrayData::Elements(self.bytes(memory, start, count as u32, element)?)
            }
            ArrayPart::Grid(limits) => self.grid(memory, limits)?,
        };
        Ok(Fact::Array(self.shape().clone(), data))
    }

    /// An axis without a limit gets one cell.
    fn grid(&self, memory: &dyn Memory, limits: &[u32]) -> Result<ArrayData> {
        let (lengths, notation) = (self.counts(), self.shape().notation);
        let limits = limits.iter().copied().chain(std::iter::repeat(1));
        let axes = lengths.into_iter().zip(limits);
        let axes = Vec::from_iter(axes.map(|(all, most)| (all, all.min(most.max(1).into()))));
        let counts = axes.iter().map(|it| it.1 as u32).collect();
        let cells = (axes.iter()).fold(1, |all: u64, it| all.saturating_mul(it.1));
        if cells > MAX_CELLS {
            return Err(EvalError::TooManyElements { limit: MAX_CELLS });
        }
        let axes = notation.reordered(axes);
        let mut sums = vec![(0.0, 0); cells as usize];
        for (start, count) in self.all_spans() {
            let values = self.block(memory, start, count)?.measures();
            let mut done = 0;
            while done < count {
                let (cell, run) = cell_of(&axes, start + done as u64);
                let values = &values[done..count.min(done + run as usize)];
                sums[cell].0 += values.iter().sum::<f64>();
                sums[cell].1 += values.len();
                done += values.len();
            }
        }
        let means = sums.iter().map(|(sum, count)| sum / *count as f64);
        let means = means.map(f64::to_bits).collect();
        Ok(ArrayData::Grid { counts, means })
    }
}

/// The cell of a position, and how many elements from it on lie in that cell in a row. Each axis
/// has its numbers of elements and of cells, the fastest first.
fn cell_of(axes: &[(u64, u64)], mut position: u64) -> (usize, u64) {
    let (mut cell, mut weight, mut run) = (0, 1, None);
    for &(length, cells) in axes {
        let offset = position % length;
        let own = offset * cells / length;
        run.get_or_insert_with(|| ((own + 1) * length).div_ceil(cells) - offset);
        (cell, weight, position) = (cell + own * weight, weight * cells, position / length);
    }
    (cell as usize, run.unwrap_or(1))
}
