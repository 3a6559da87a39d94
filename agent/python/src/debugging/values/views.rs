//! Arrays whose elements lie at regular distances, and Python's rules for indices and slices.

use std::rc::Rc;

use whyhang_arrays::{Array, Dimension, Element};
use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::Notation;
use whyhang_target::memory::Memory;

/// So many numbers at equal distances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: i128,
    pub step: i128,
    pub count: u64,
}

#[derive(Clone, Copy)]
pub enum Subscript {
    Index(i128),
    Slice([Option<i128>; 3]),
    Ellipsis,
}

#[derive(Clone)]
pub struct View {
    /// Without them, it lies in the rank.
    bytes: Option<Rc<[u8]>>,
    address: u64,
    pub element: Element,
    pub dimensions: Vec<Dimension>,
}

impl Span {
    pub fn up_to(count: u64) -> Self {
        Self {
            start: 0,
            step: 1,
            count,
        }
    }

    /// The one index that a subscript means among `length`.
    pub fn of_index(index: i128, length: u64) -> Result<Self, EvalError> {
        let start = if index < 0 {
            index + i128::from(length)
        } else {
            index
        };
        match (0..length.into()).contains(&start) {
            true => Ok(Self {
                start,
                step: 1,
                count: 1,
            }),
            false if length == 0 => Err(EvalError::EmptyArray { index }),
            false => Err(EvalError::OutOfBounds {
                index,
                lower: 0,
                upper: i128::from(length) - 1,
            }),
        }
    }

    /// The indices that a slice means among `length`.
    pub fn of_slice([start, end, step]: [Option<i128>; 3], length: u64) -> Result<Self, EvalError> {
        let (length, far) = (i128::from(length), i128::from(u64::MAX));
        let step = Some(step.unwrap_or(1).clamp(-far, far)).filter(|&it| it != 0);
        let step = step.ok_or(EvalError::ZeroStride)?;
        let (low, high) = if step > 0 {
            (0, length)
        } else {
            (-1, length - 1)
        };
        let bound = |it: i128| (if it < 0 { it + length } else { it }).clamp(low, high);
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let (start, end) = (start.map_or(first, bound), end.map_or(last, bound));
        let count = (((end - start) * step.signum()).max(0) as u128).div_ceil(step.unsigned_abs());
        Ok(Self {
            start,
            step,
            count: count as u64,
        })
    }

    pub fn at(&self, index: i128) -> i128 {
        self.start.wrapping_add(self.step.wrapping_mul(index))
    }

    pub fn part(&self, part: Self) -> Self {
        Self {
            start: self.at(part.start),
            step: self.step.wrapping_mul(part.step),
            count: part.count,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = i128> {
        (0..self.count).map(|index| self.at(index.into()))
    }
}

impl View {
    pub fn new(address: u64, element: Element, dimensions: Vec<Dimension>) -> Self {
        Self {
            bytes: None,
            address,
            element,
            dimensions,
        }
    }

    /// The last subscript varies fastest in `bytes`.
    pub fn of_bytes(bytes: Vec<u8>, element: Element, shape: &[u64]) -> Self {
        let mut size = element.size() as i64;
        let dimensions = shape.iter().rev().map(|&count| {
            let stride = size;
            size = size.wrapping_mul(count as i64);
            Dimension {
                lower: 0,
                count,
                stride,
            }
        });
        let dimensions = Notation::Python.reordered(dimensions.collect());
        Self {
            bytes: Some(bytes.into()),
            ..Self::new(0, element, dimensions)
        }
    }

    /// None for a copy.
    pub fn address(&self) -> Option<u64> {
        self.bytes.is_none().then_some(self.address)
    }

    pub fn array(&self) -> Result<Array, EvalError> {
        let (at, element, dimensions) = (self.address, self.element, &self.dimensions);
        match &self.bytes {
            Some(bytes) => {
                Array::in_bytes(bytes.to_vec(), at, element, dimensions, Notation::Python)
            }
            None => Array::in_memory(at, element, dimensions, Notation::Python),
        }
    }

    /// One without dimensions is a number.
    pub fn simplified(self, memory: &dyn Memory) -> Result<super::data::Datum, EvalError> {
        if !self.dimensions.is_empty() {
            return Ok(super::data::Datum::View(self));
        }
        let item = self.array()?.items(memory, 0, 1)?.pop();
        Ok(super::data::Datum::of_item(
            item.ok_or(EvalError::NoElements)?,
            self.element,
        ))
    }

    pub fn part(&self, subscripts: &[Subscript]) -> Result<Self, EvalError> {
        let given = subscripts
            .iter()
            .filter(|it| !matches!(it, Subscript::Ellipsis))
            .count();
        let dimensions = self.dimensions.len();
        let too_many = EvalError::SubscriptCount { dimensions };
        let mut spare = dimensions.checked_sub(given).ok_or(too_many.clone())?;
        let (mut rest, mut view) = (self.dimensions.iter().copied(), self.clone());
        view.dimensions.clear();
        for subscript in subscripts {
            if let Subscript::Ellipsis = subscript {
                view.dimensions
                    .extend(rest.by_ref().take(std::mem::take(&mut spare)));
                continue;
            }
            let own = rest.next().ok_or(too_many.clone())?;
            let span = match *subscript {
                Subscript::Index(index) => Span::of_index(index, own.count)?,
                Subscript::Slice(parts) => Span::of_slice(parts, own.count)?,
                Subscript::Ellipsis => Span::up_to(own.count),
            };
            view.address =
                (view.address).wrapping_add_signed(own.stride.wrapping_mul(span.start as i64));
            if let Subscript::Slice(_) = subscript {
                let stride = own.stride.wrapping_mul(span.step as i64);
                view.dimensions.push(Dimension {
                    lower: 0,
                    count: span.count,
                    stride,
                });
            }
        }
        view.dimensions.extend(rest);
        Ok(view)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_are_cut_to_the_length_as_in_python() {
        let of = |parts| Vec::from_iter(Span::of_slice(parts, 5).unwrap().iter());
        assert_eq!(of([Some(1), Some(-1), None]), [1, 2, 3]);
        assert_eq!(of([None, None, Some(-2)]), [4, 2, 0]);
        assert_eq!(of([Some(-99), Some(i128::MAX), Some(3)]), [0, 3]);
        assert_eq!(of([Some(9), Some(i128::MIN), Some(i128::MIN)]), [4]);
        assert_eq!(of([Some(3), Some(1), None]), []);
        assert!(Span::of_slice([None, None, Some(0)], 5).is_err());
        assert!(Span::of_index(-6, 5).is_err());
    }
}
