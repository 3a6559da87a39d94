//! Where each of MPI's constructors puts the parts of a datatype.

use super::buffers::Layout;
use super::datatypes::Datatype;
use crate::library::MpiAbi;
use crate::library::datatypes::{Combiner, Contents};

/// A constructor's arguments. In the large-count form, counts and addresses share one array.
pub struct Constructor<'a> {
    pub combiner: Combiner,
    contents: &'a Contents,
    abi: &'a MpiAbi,
}

impl<'a> Constructor<'a> {
    pub fn new(combiner: Combiner, contents: &'a Contents, abi: &'a MpiAbi) -> Self {
        Self {
            combiner,
            contents,
            abi,
        }
    }

    /// How many numbers it has.
    pub fn len(&self) -> usize {
        self.contents.integers.len() + self.contents.addresses.len() + self.contents.counts.len()
    }

    fn is_large(&self) -> bool {
        !self.contents.counts.is_empty()
    }

    fn integer(&self, index: usize) -> Option<i64> {
        Some((*self.contents.integers.get(index)?).into())
    }

    /// In the ordinary form, it comes after `integers` others.
    fn count(&self, integers: usize, index: usize) -> Option<i64> {
        match self.is_large() {
            true => self.contents.counts.get(index).copied(),
            false => self.integer(integers + index),
        }
    }

    /// A displacement in bytes, from a list that follows so many counts.
    fn offset(&self, counts: usize, index: usize, unit: Option<i64>) -> Option<i64> {
        match unit {
            Some(extent) => self.count(0, counts + index)?.checked_mul(extent),
            None if self.is_large() => self.count(0, counts + index),
            None => self.contents.addresses.get(index).copied(),
        }
    }

    /// The length and the displacement of a struct's field.
    pub fn field(&self, index: usize) -> Option<(i64, i64)> {
        let fields = usize::try_from(self.count(0, 0)?).ok()?;
        let offset = self.offset(1 + fields, index, None)?;
        Some((self.count(0, 1 + index)?, offset))
    }

    /// The dimensions from the one that varies fastest. The order is the last argument.
    fn dimensions(&self, count: usize) -> impl Iterator<Item = usize> {
        let is_c = self.contents.integers.last() == Some(&self.abi.constants().order_c);
        (0..count).map(move |index| if is_c { count - 1 - index } else { index })
    }
}

/// The layout of a datatype that is made of one other.
pub fn of_parts(constructor: &Constructor, part: &Datatype) -> Option<Layout> {
    let count = |index| constructor.count(0, index);
    let unit = |in_bytes: bool| (!in_bytes).then_some(part.extent);
    let mut layout = Layout::EMPTY;
    match constructor.combiner {
        Combiner::Same => layout.add(part, 0, 1)?,
        Combiner::Contiguous => layout.add(part, 0, count(0)?)?,
        Combiner::Vector { in_bytes } => {
            let (mut block, stride) = (Layout::EMPTY, constructor.offset(2, 0, unit(in_bytes))?);
            block.add(part, 0, count(1)?)?;
            layout.repeat(&block, 0, count(0)?, stride)?;
        }
        Combiner::Indexed { in_bytes } => {
            let blocks = usize::try_from(count(0)?).ok()?;
            for index in 0..blocks {
                let offset = constructor.offset(1 + blocks, index, unit(in_bytes))?;
                layout.add(part, offset, count(1 + index)?)?;
            }
        }
        Combiner::IndexedBlock { in_bytes } => {
            for index in 0..usize::try_from(count(0)?).ok()? {
                let offset = constructor.offset(2, index, unit(in_bytes))?;
                layout.add(part, offset, count(1)?)?;
            }
        }
        Combiner::Subarray => layout = of_subarray(constructor, part)?,
        Combiner::Darray => layout = of_darray(constructor, part)?,
        Combiner::Named | Combiner::Fortran90 | Combiner::Struct => return None,
    }
    Some(layout)
}

fn of_subarray(constructor: &Constructor, part: &Datatype) -> Option<Layout> {
    let dimensions = usize::try_from(constructor.integer(0)?).ok()?;
    let (mut layout, mut step) = (part.layout.as_ref()?.copy()?, part.extent);
    for dimension in constructor.dimensions(dimensions) {
        let [size, length, start] =
            [0, 1, 2].map(|list| constructor.count(1, list * dimensions + dimension));
        let mut outer = Layout::EMPTY;
        outer.repeat(&layout, start?.checked_mul(step)?, length?, step)?;
        (layout, step) = (outer, step.checked_mul(size?)?);
    }
    Some(layout)
}

fn of_darray(constructor: &Constructor, part: &Datatype) -> Option<Layout> {
    let constants = constructor.abi.constants();
    let dimensions = usize::try_from(constructor.integer(2)?).ok()?;
    // The distributions, their arguments and the sizes of the grid.
    let first = 3 + if constructor.is_large() {
        0
    } else {
        dimensions
    };
    let listed = |list, dimension| constructor.integer(first + list * dimensions + dimension);
    let (mut layout, mut step) = (part.layout.as_ref()?.copy()?, part.extent);
    for dimension in constructor.dimensions(dimensions) {
        let size = constructor.count(3, dimension).filter(|&size| size > 0)?;
        let processes = listed(2, dimension).filter(|&processes| processes > 0)?;
        // The grid is in C's order, whatever that of the array is.
        let mut later = (dimension + 1..dimensions).map(|later| listed(2, later));
        let row = later.try_fold(constructor.integer(1)?, |rank, size| {
            rank.checked_div(size?)
        })?;
        let given = listed(1, dimension).filter(|&it| it != constants.default_distribution.into());
        let block = match listed(0, dimension)? as i32 {
            kind if kind == constants.distribute_cyclic => given.unwrap_or(1),
            kind if kind == constants.distribute_block => {
                given.unwrap_or((size - 1) / processes + 1)
            }
            _ => size,
        };
        let start = (row % processes).checked_mul(block)?;
        let period = block.checked_mul(processes).filter(|&period| period > 0)?;
        let whole = match size - start - block {
            spare @ 0.. => spare / period + 1,
            _ => 0,
        };
        let rest = start.checked_add(whole.checked_mul(period)?)?;
        let (mut one_block, mut outer) = (Layout::EMPTY, Layout::EMPTY);
        one_block.repeat(&layout, 0, block, step)?;
        let stride = period.checked_mul(step)?;
        outer.repeat(&one_block, start.checked_mul(step)?, whole, stride)?;
        outer.repeat(&layout, rest.checked_mul(step)?, (size - rest).max(0), step)?;
        (layout, step) = (outer, step.checked_mul(size)?);
    }
    Some(layout)
}
