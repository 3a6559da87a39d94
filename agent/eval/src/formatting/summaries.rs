//! Summaries in place of arrays that are too large to read element by element.

use whyhang_arrays::Array;
use whyhang_model::debug::array::ArraySummary;

use super::{DEFAULT_ELEMENTS, Printer};
use crate::error::Result;
use crate::objects::{Object, ObjectReader};
use crate::types::TypeKind;

/// An array with more elements is large, as in NumPy.
const MAX_SMALL: u64 = 1000;
/// Up to here, a large array is still shown if its runs make it short.
const MAX_SHORTENED: u64 = 100_000;
const MAX_SHORT_TEXT: usize = 400;
const MAX_KEPT: usize = 256;

/// Those of one value, which both its text and the search for NaNs need.
pub struct Summaries {
    /// By their addresses.
    known: Vec<(Option<u64>, ArraySummary)>,
    /// How many more bytes may be read.
    pub budget: u64,
}

impl Summaries {
    pub fn new(budget: u64) -> Self {
        let known = Vec::new();
        Self { known, budget }
    }

    /// None if it is beyond the budget.
    pub fn of(
        &mut self,
        objects: &ObjectReader,
        object: &Object,
        array: &Array,
    ) -> Option<Result<ArraySummary>> {
        let (address, shape) = (object.location.address().ok(), array.shape());
        let mut known = self.known.iter();
        if let Some((_, summary)) = known.find(|it| (it.0, &it.1.shape) == (address, shape)) {
            return Some(Ok(summary.clone()));
        }
        let bytes = shape.count().saturating_mul(array.element().size() as u64);
        self.budget = self.budget.checked_sub(bytes)?;
        let summary = array.threaded_summary(&objects.state.space.memory);
        if let Ok(summary) = &summary
            && shape.count() > DEFAULT_ELEMENTS
            && self.known.len() < MAX_KEPT
        {
            self.known.push((address, summary.clone()));
        }
        Some(summary)
    }
}

impl Printer<'_> {
    /// Has `elements` print an array or a vector, unless its summary says more.
    pub(super) fn summarized(
        &mut self,
        whole: &Object,
        elements: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let Some(array) = self.measured(whole) else {
            return elements(self);
        };
        let (count, is_whole_value) = (array.shape().count(), self.depth == 0);
        let is_large = count > MAX_SMALL && self.limits.is_default;
        let summary = match is_large || (is_whole_value && self.limits.adds_summaries) {
            true => self.summaries.of(self.objects, whole, &array),
            false => None,
        };
        let summary = match summary {
            Some(Ok(summary)) => summary,
            None => return self.plain(elements),
            // Its start may still be readable.
            Some(Err(error)) => {
                self.plain(elements)?;
                self.text.push(' ');
                self.error(error);
                return Ok(());
            }
        };
        let (start, errors) = (self.text.len(), self.errors.len());
        let was_cut = std::mem::replace(&mut self.is_cut, count > MAX_SHORTENED && is_large);
        if !self.is_cut {
            self.plain(elements)?;
        }
        let is_replaced = is_large && (self.is_cut || self.text.len() - start > MAX_SHORT_TEXT);
        if is_replaced {
            self.text.truncate(start);
            self.errors.truncate(errors);
        }
        let is_added = is_whole_value && self.limits.adds_summaries && (self.is_cut || is_large);
        if is_replaced || is_added {
            self.shown_summaries.push((self.text.len(), summary));
        }
        self.is_cut = was_cut;
        Ok(())
    }

    /// The rows of an array get no summaries of their own.
    fn plain(&mut self, elements: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.is_in_numbers = true;
        let result = elements(self);
        self.is_in_numbers = false;
        result
    }

    /// None unless it has many numbers whose sizes mean something.
    fn measured(&self, whole: &Object) -> Option<Array> {
        if self.is_in_numbers || self.format.is_some() {
            return None;
        }
        let ty = self.objects.number_type(whole)?;
        let is_text = ty.character_width().is_some() && whole.ty.dimensions().next().is_some();
        if is_text || matches!(ty.kind(), TypeKind::Enum { .. }) {
            return None;
        }
        let array = self.objects.numbers(whole).ok();
        array.filter(|it| it.shape().count() > DEFAULT_ELEMENTS)
    }
}
