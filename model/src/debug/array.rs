//! Arrays of numbers: their shapes, their summaries, and the parts that a front end can fetch.

use serde::{Deserialize, Serialize};

use super::value::Number;

/// How a language writes subscripts, and in which order it counts the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Notation {
    /// `[2][3]`
    C,
    /// `(2,3)`. Only here does the first subscript vary fastest.
    Fortran,
    /// `[2, 3]`
    Python,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ElementClass {
    Boolean,
    Signed,
    Unsigned,
    Real,
    Complex,
}

/// Of fetched elements, which are little-endian. A boolean has 1 byte, an integer up to 8, and a
/// real 4 or 8: other floats are converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ElementType {
    pub class: ElementClass,
    pub size: u8,
}

/// The indices along one dimension. Those of a section are the whole array's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Axis {
    pub first: i64,
    pub step: i64,
    pub count: u64,
}

/// An element's *position* counts from 0 in the order of the notation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ArrayShape {
    pub notation: Notation,
    pub element: ElementType,
    /// As the source writes them. A scalar has none.
    pub axes: Vec<Axis>,
    /// The single subscripts of a section, each with its place among all subscripts.
    pub fixed: Vec<(usize, i64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ArraySummary {
    pub shape: ArrayShape,
    /// Of the finite elements, if there are any. For complex numbers, of their magnitudes.
    pub statistics: Option<Statistics>,
    pub nans: Occurrences<u64>,
    pub infinities: Occurrences<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Statistics {
    /// Each with its first position.
    pub minimum: (Number, u64),
    pub maximum: (Number, u64),
    pub mean: Number,
}

/// How often something occurs, and the first few places.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Occurrences<Place> {
    pub count: u64,
    pub first: Vec<Place>,
}

pub const MAX_PLACES: usize = 4;
pub const MAX_PIECE_BYTES: u64 = 4 << 20;
pub const MAX_CELLS: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArrayPart {
    Shape,
    /// From this position on, up to [`MAX_PIECE_BYTES`].
    Elements(u64),
    /// With at most so many cells along each axis, and [`MAX_CELLS`] in all.
    Grid(Vec<u32>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ArrayData {
    None,
    /// Empty past the end.
    Elements(#[serde(with = "serde_bytes")] Vec<u8>),
    Grid {
        /// The cells along each axis.
        counts: Vec<u32>,
        /// The bits of an `f64` for each cell, in the order of the notation: the mean of its
        /// elements or of their magnitudes if they are complex. One NaN makes it a NaN.
        means: Vec<u64>,
    },
}

impl Axis {
    pub fn index(&self, offset: u64) -> i64 {
        (self.first).wrapping_add(self.step.wrapping_mul(offset as i64))
    }

    pub fn last(&self) -> i64 {
        self.index(self.count.wrapping_sub(1))
    }
}

impl Notation {
    pub fn first_index(self) -> i64 {
        (self == Self::Fortran).into()
    }

    pub fn subscripts(self, all: impl IntoIterator<Item = impl ToString>) -> String {
        let all = Vec::from_iter(all.into_iter().map(|it| it.to_string()));
        match self {
            _ if all.is_empty() => String::new(),
            Self::C => format!("[{}]", all.join("][")),
            Self::Fortran => format!("({})", all.join(",")),
            Self::Python => format!("[{}]", all.join(", ")),
        }
    }

    /// Turns the order of the source into that from the fastest axis to the slowest, and back.
    pub fn reordered<T>(self, mut axes: Vec<T>) -> Vec<T> {
        if self != Self::Fortran {
            axes.reverse();
        }
        axes
    }
}

impl ArrayShape {
    pub fn count(&self) -> u64 {
        (self.axes.iter()).fold(1, |all, axis| all.saturating_mul(axis.count))
    }

    /// How far along each axis the element at `position` lies.
    pub fn offsets(&self, mut position: u64) -> Vec<u64> {
        let fastest_first = self.notation.reordered(self.axes.clone());
        let offsets = fastest_first.iter().map(|axis| {
            let offset = position % axis.count.max(1);
            position /= axis.count.max(1);
            offset
        });
        self.notation.reordered(offsets.collect())
    }

    /// Such as `(17,15)`.
    pub fn subscripts(&self, position: u64) -> String {
        let indices = self.axes.iter().zip(self.offsets(position));
        self.with_fixed(indices.map(|(axis, offset)| axis.index(offset).to_string()))
    }

    /// The subscripts for the axes, with the fixed ones between them.
    pub fn with_fixed(&self, subscripts: impl Iterator<Item = String>) -> String {
        let mut all = Vec::from_iter(subscripts);
        for &(place, index) in &self.fixed {
            all.insert(place.min(all.len()), index.to_string());
        }
        self.notation.subscripts(all)
    }
}
