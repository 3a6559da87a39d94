//! An array as a recipe for its elements.

use std::rc::Rc;

use whyhang_model::debug::EvalError;
use whyhang_model::debug::array::{ArrayShape, Axis, Notation};
use whyhang_target::memory::{Copies, Memory};

use crate::block::{Block, Element, Item, Result};
use crate::operators::{Function, Operator};
use crate::strided::Strided;

/// Reading so many takes about half a minute.
pub const MAX_ELEMENTS: u64 = 1 << 34;
/// A block of doubles stays in the processor's cache between the passes over it.
pub const BLOCK: u64 = 16 << 10;

/// Cloning it copies no element.
#[derive(Clone)]
pub struct Array {
    shape: ArrayShape,
    element: Element,
    source: Rc<Source>,
}

#[derive(Clone, Copy, Debug)]
pub struct Dimension {
    pub lower: i64,
    pub count: u64,
    /// In bytes.
    pub stride: i64,
}

enum Source {
    Memory(Strided),
    Copied(Strided, Copies),
    Constant(Item),
    Function(Function, Array),
    /// With the type in which the operands meet.
    Operator(Operator, Element, [Array; 2]),
}

impl Array {
    /// The dimensions are in the order of the source's subscripts. `address` is the first element's.
    pub fn in_memory(
        address: u64,
        element: Element,
        dimensions: &[Dimension],
        notation: Notation,
    ) -> Result<Self> {
        Self::strided(address, element, dimensions, notation, Source::Memory)
    }

    /// One that lies in `bytes`, from `offset` on.
    pub fn in_bytes(
        bytes: Vec<u8>,
        offset: u64,
        element: Element,
        dimensions: &[Dimension],
        notation: Notation,
    ) -> Result<Self> {
        let mut copy = Copies::default();
        copy.insert(0, bytes);
        let source = |strided| Source::Copied(strided, copy);
        Self::strided(offset, element, dimensions, notation, source)
    }

    fn strided(
        address: u64,
        element: Element,
        dimensions: &[Dimension],
        notation: Notation,
        source: impl FnOnce(Strided) -> Source,
    ) -> Result<Self> {
        let axes = dimensions.iter().map(|it| Axis {
            first: it.lower,
            step: 1,
            count: it.count,
        });
        let shape = ArrayShape {
            notation,
            element: element.described(),
            axes: axes.collect(),
            fixed: Vec::new(),
        };
        if shape.count() > MAX_ELEMENTS {
            let limit = MAX_ELEMENTS;
            return Err(EvalError::TooManyElements { limit });
        }
        let strides = dimensions.iter().map(|it| (it.count, it.stride));
        let strided = Strided::new(address, element, notation.reordered(strides.collect()));
        Ok(Self {
            shape,
            element,
            source: Rc::new(source(strided)),
        })
    }

    /// It has no axes, and as an operand goes with every element of the other.
    pub fn scalar(item: Item, element: Element, notation: Notation) -> Self {
        let shape = ArrayShape {
            notation,
            element: element.described(),
            axes: Vec::new(),
            fixed: Vec::new(),
        };
        Self {
            shape,
            element,
            source: Rc::new(Source::Constant(item)),
        }
    }

    /// Gives a section the indices of its whole array, unless the counts of `axes` differ.
    pub fn with_indices(mut self, axes: Vec<Axis>, fixed: Vec<(usize, i64)>) -> Self {
        if axes.iter().map(|it| it.count).eq(self.counts()) {
            (self.shape.axes, self.shape.fixed) = (axes, fixed);
        }
        self
    }

    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    pub fn element(&self) -> Element {
        self.element
    }

    /// None unless its elements lie in the process.
    pub(crate) fn as_strided(&self) -> Option<&Strided> {
        match &*self.source {
            Source::Memory(strided) => Some(strided),
            _ => None,
        }
    }

    pub(crate) fn counts(&self) -> Vec<u64> {
        self.shape.axes.iter().map(|axis| axis.count).collect()
    }

    fn derived(mut shape: ArrayShape, element: Element, source: Source) -> Self {
        shape.element = element.described();
        Self {
            shape,
            element,
            source: Rc::new(source),
        }
    }

    pub fn map(self, function: Function) -> Result<Self> {
        let (shape, element) = (self.shape.clone(), function.result(self.element)?);
        let source = Source::Function(function, self);
        Ok(Self::derived(shape, element, source))
    }

    /// The result keeps the operands' indices if they agree.
    pub fn zip(self, operator: Operator, right: Self) -> Result<Self> {
        self.check_conforms(&right)?;
        let (common, element) = operator.types(self.element, right.element)?;
        let mut shape = self.shape.clone();
        if shape.axes.is_empty() {
            shape = right.shape.clone();
        } else if !right.shape.axes.is_empty()
            && (&shape.axes, &shape.fixed) != (&right.shape.axes, &right.shape.fixed)
        {
            shape.fixed.clear();
            for axis in &mut shape.axes {
                (axis.first, axis.step) = (shape.notation.first_index(), 1);
            }
        }
        let source = Source::Operator(operator, common, [self, right]);
        Ok(Self::derived(shape, element, source))
    }

    pub(crate) fn check_conforms(&self, other: &Self) -> Result<()> {
        let (left, right) = (self.counts(), other.counts());
        match left == right || left.is_empty() || right.is_empty() {
            true => Ok(()),
            false => Err(EvalError::ShapesDiffer(left, right)),
        }
    }

    /// The start and the length of each block from `start` to `end`.
    pub(crate) fn spans(start: u64, end: u64) -> impl Iterator<Item = (u64, usize)> {
        let starts = (start..end).step_by(BLOCK as usize);
        starts.map(move |start| (start, (end - start).min(BLOCK) as usize))
    }

    pub(crate) fn all_spans(&self) -> impl Iterator<Item = (u64, usize)> + use<> {
        Self::spans(0, self.shape.count())
    }

    pub(crate) fn block(&self, memory: &dyn Memory, start: u64, count: usize) -> Result<Block> {
        if self.shape.axes.is_empty() && (start, count) != (0, 1) {
            let only = self.block(memory, 0, 1)?.items()[0];
            return Ok(Block::repeated(only, count));
        }
        match &*self.source {
            Source::Memory(strided) => strided.block(memory, start, count),
            Source::Copied(strided, copy) => strided.block(copy, start, count),
            Source::Constant(item) => Ok(Block::repeated(*item, count)),
            Source::Function(function, operand) => {
                Ok(function.apply(operand.block(memory, start, count)?, self.element))
            }
            Source::Operator(operator, common, [left, right]) => {
                let operand = |it: &Self| Ok(it.block(memory, start, count)?.converted(*common));
                let result = operator.apply(operand(left)?, operand(right)?)?;
                Ok(result.converted(self.element))
            }
        }
    }

    /// Up to `count` elements from a position on.
    pub fn items(&self, memory: &dyn Memory, start: u64, count: u32) -> Result<Vec<Item>> {
        let end = start.saturating_add(count.into()).min(self.shape.count());
        let mut items = Vec::new();
        for (start, count) in Self::spans(start, end) {
            items.extend(self.block(memory, start, count)?.items());
        }
        Ok(items)
    }

    /// As `items`, in the bytes of `element`.
    pub fn bytes(
        &self,
        memory: &dyn Memory,
        start: u64,
        count: u32,
        element: Element,
    ) -> Result<Vec<u8>> {
        let end = start.saturating_add(count.into()).min(self.shape.count());
        let mut bytes = Vec::new();
        for (start, count) in Self::spans(start, end) {
            self.block(memory, start, count)?
                .encode(element, &mut bytes);
        }
        Ok(bytes)
    }
}
