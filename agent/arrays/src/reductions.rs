//! One number from all elements, or from those that a mask of the same shape lets through.

use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::Notation;
use whyhang_target::memory::Memory;

use crate::array::Array;
use crate::block::{Block, Element, Item, Result};

/// With its start.
type MaskedBlock = (u64, Block, Option<Vec<bool>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extreme {
    Minimum,
    Maximum,
}

impl Extreme {
    /// Updates `best` with the first element that beats it. A NaN beats nothing.
    fn among<T: Copy + PartialOrd>(
        self,
        best: &mut Option<(T, u64)>,
        candidates: impl Iterator<Item = (T, u64)>,
    ) {
        let beats = |a: T, b: T| if self == Self::Minimum { a < b } else { a > b };
        let is_number = |it: T| it.partial_cmp(&it).is_some();
        for (value, position) in candidates {
            if best.is_none_or(|(old, _)| beats(value, old) || !is_number(old) && is_number(value))
            {
                *best = Some((value, position));
            }
        }
    }
}

/// The elements that pass, each with its position.
fn passing<'a, T: Copy>(
    all: &'a [T],
    start: u64,
    mask: &'a Option<Vec<bool>>,
) -> impl Iterator<Item = (T, u64)> + 'a {
    let passes =
        move |&(_, at): &(T, u64)| mask.as_ref().is_none_or(|it| it[(at - start) as usize]);
    all.iter().copied().zip(start..).filter(passes)
}

impl Array {
    fn masked<'a>(
        &'a self,
        memory: &'a dyn Memory,
        mask: Option<&'a Self>,
    ) -> Result<impl Iterator<Item = Result<MaskedBlock>> + 'a> {
        mask.map(|mask| self.check_conforms(mask)).transpose()?;
        Ok(self.all_spans().map(move |(start, count)| {
            let mask = mask.map(|it| it.block(memory, start, count)).transpose()?;
            let block = self.block(memory, start, count)?;
            Ok((start, block, mask.map(Block::truths)))
        }))
    }

    /// Floats are added as doubles, a block at a time, and integers in 128 bits.
    pub fn sum(&self, memory: &dyn Memory, mask: Option<&Self>) -> Result<Item> {
        let (mut integer, mut re, mut im) = (0i128, 0.0, 0.0);
        for part in self.masked(memory, mask)? {
            let (start, block, mask) = part?;
            match block {
                Block::Reals(all) => re += passing(&all, start, &mask).map(|it| it.0).sum::<f64>(),
                Block::Complexes(all) => {
                    re += passing(&all, start, &mask).map(|it| it.0.0).sum::<f64>();
                    im += passing(&all, start, &mask).map(|it| it.0.1).sum::<f64>();
                }
                _ => {
                    integer = passing(&block.integers(), start, &mask)
                        .fold(integer, |sum, it| sum.wrapping_add(it.0))
                }
            }
        }
        Ok(match self.element() {
            Element::Real(_) => Item::Real(re),
            Element::Complex(_) => Item::Complex(re, im),
            _ => Item::Integer(integer),
        })
    }

    /// With its first position. As in Fortran, a NaN is the result only if there is nothing else;
    /// in Python's notation, as in NumPy, the first NaN is.
    pub fn extreme(
        &self,
        which: Extreme,
        memory: &dyn Memory,
        mask: Option<&Self>,
    ) -> Result<(Item, u64)> {
        let (mut real, mut integer) = (None, None);
        for part in self.masked(memory, mask)? {
            let (start, block, mask) = part?;
            match block {
                Block::Complexes(_) => return Err(EvalError::ComplexHasNoOrder),
                Block::Reals(all) => {
                    if self.shape().notation == Notation::Python
                        && let Some(nan) = passing(&all, start, &mask).find(|it| it.0.is_nan())
                    {
                        return Ok((Item::Real(nan.0), nan.1));
                    }
                    which.among(&mut real, passing(&all, start, &mask));
                }
                _ => which.among(&mut integer, passing(&block.integers(), start, &mask)),
            }
        }
        (real.map(|(value, at)| (Item::Real(value), at)))
            .or(integer.map(|(value, at)| (Item::Integer(value), at)))
            .ok_or(EvalError::NoElements)
    }

    /// How many elements are true, or not zero.
    pub fn count(&self, memory: &dyn Memory) -> Result<u64> {
        self.all_spans().try_fold(0, |sum, (start, count)| {
            let truths = self.block(memory, start, count)?.truths();
            Ok(sum + truths.iter().filter(|&&it| it).count() as u64)
        })
    }

    /// The position of the first element that has this truth. Nothing after it is read.
    pub fn find(&self, memory: &dyn Memory, truth: bool) -> Result<Option<u64>> {
        for (start, count) in self.all_spans() {
            let truths = self.block(memory, start, count)?.truths();
            if let Some(at) = truths.iter().position(|&it| it == truth) {
                return Ok(Some(start + at as u64));
            }
        }
        Ok(None)
    }

    pub fn any(&self, memory: &dyn Memory) -> Result<bool> {
        Ok(self.find(memory, true)?.is_some())
    }

    pub fn all(&self, memory: &dyn Memory) -> Result<bool> {
        Ok(self.find(memory, false)?.is_none())
    }
}
