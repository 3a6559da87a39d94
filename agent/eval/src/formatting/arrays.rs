//! Arrays, with runs of equal elements shortened.

use super::{DEFAULT_ELEMENTS, MAX_REPEATS, Printer};
use crate::error::Result;
use crate::locations::Location;
use crate::objects::Object;
use crate::types::{Array, TypeKind};

const CHUNK_BYTES: u64 = 256 << 10;
/// How much slower it is to compare elements that have gaps between them.
const COST_OF_GAPS: u64 = 16;

impl Printer<'_> {
    pub(super) fn array(&mut self, whole: &Object, array: &Array) -> Result<()> {
        let width = array.element.character_width();
        let width = width.filter(|&width| self.format.is_none() && array.stride == width as i64);
        match (array.count, width) {
            (None, _) if self.objects.state.is_fortran() => {
                self.text += "<of unknown length: give bounds, as in a(1:10)>";
            }
            (Some(_), _) if self.objects.state.is_fortran() => {
                self.columns(whole, array, &mut { self.limits.elements })
            }
            (None | Some(0), _) => self.pointer(whole.location.address()?, &array.element),
            (Some(count), Some(width)) => self.string_in_array(&whole.location, count, width)?,
            (Some(count), None) => self.row(whole, array, count),
        }
        Ok(())
    }

    fn element(&self, whole: &Object, array: &Array, index: u64) -> Result<Object> {
        self.objects
            .element(whole, i128::from(array.lower) + i128::from(index))
    }

    /// C's manner, where each dimension shows as many elements as are allowed.
    fn row(&mut self, whole: &Object, array: &Array, count: u64) {
        let (mut index, mut shown) = (0, 0);
        self.text.push('{');
        while index < count && shown < self.limits.elements && !self.is_full() {
            self.text += if index > 0 { ", " } else { "" };
            self.part(self.element(whole, array, index));
            let run = self.run(whole, array, index, count - index);
            if run > MAX_REPEATS {
                self.text += &format!(" <repeats {run} times>");
                (index, shown) = (index + run, shown + MAX_REPEATS);
            } else {
                (index, shown) = (index + 1, shown + 1);
            }
        }
        if index < count {
            self.cut();
        }
        self.text.push('}');
    }

    /// Fortran's manner, where all dimensions share the `left` elements.
    fn columns(&mut self, whole: &Object, array: &Array, left: &mut u64) {
        let counts = array
            .element
            .dimensions()
            .map(|inner| inner.count.unwrap_or(0));
        let each = counts.fold(1, u64::saturating_mul).max(1);
        let separator = if let TypeKind::Array(_) = array.element.kind() {
            " "
        } else {
            ", "
        };
        let (mut index, count) = (0, array.count.unwrap_or(0));
        self.text.push('(');
        while index < count {
            self.text += if index > 0 { separator } else { "" };
            if *left == 0 || self.is_full() {
                self.cut();
                break;
            }
            let run = self.run(whole, array, index, (count - index).min(*left / each));
            let mut after = *left - 1;
            match (self.element(whole, array, index), array.element.kind()) {
                (Ok(column), TypeKind::Array(inner)) => self.columns(&column, inner, left),
                (element, _) => self.part(element),
            }
            index += 1;
            if run > MAX_REPEATS {
                self.text += &format!("{separator}<repeats {run} times>");
                (index, after) = (index + run - 1, after + 1 - run * each);
            }
            *left = after.min(*left);
        }
        self.text.push(')');
    }

    /// How many elements from `first` on are equal, up to `most`.
    fn run(&mut self, whole: &Object, array: &Array, first: u64, most: u64) -> u64 {
        let size = array.element.size();
        let at = |index: u64, length| {
            whole
                .location
                .part(array.stride.wrapping_mul(index as i64), length)
        };
        if most <= MAX_REPEATS || size == 0 || self.comparisons == 0 {
            return 1;
        }
        if !whole.ty.is_dense() || !matches!(whole.location, Location::Memory(_)) {
            let content = |index| {
                self.element(whole, array, index)
                    .ok()
                    .and_then(|e| self.content(&e))
            };
            let Some(model) = Some(first)
                .filter(|_| size <= CHUNK_BYTES)
                .and_then(content)
            else {
                return 1;
            };
            let rest = first + 1..first + most.min(self.limits.elements.min(DEFAULT_ELEMENTS));
            let same = rest
                .take_while(|&index| content(index).as_ref() == Some(&model))
                .count() as u64;
            self.comparisons = self
                .comparisons
                .saturating_sub((same + 2) * size * COST_OF_GAPS);
            return 1 + same;
        }
        // The elements are equal for as long as each byte is the one an element before it.
        let (mut equal, mut step, total) = (0, 64, (most - 1).saturating_mul(size));
        while equal < total && self.comparisons > 0 {
            let length = step.min(total - equal);
            self.comparisons = self.comparisons.saturating_sub(length);
            let read = |index| {
                self.objects
                    .read(&at(index, 0).part(equal as i64, length), length)
            };
            let (Ok(one), Ok(next)) = (read(first), read(first + 1)) else {
                break;
            };
            if one != next {
                equal += one.iter().zip(&next).take_while(|(a, b)| a == b).count() as u64;
                break;
            }
            (equal, step) = (equal + length, (step * 4).min(CHUNK_BYTES));
        }
        1 + equal / size
    }

    /// The bytes of all elements, without the gaps between them.
    fn content(&self, object: &Object) -> Option<Vec<u8>> {
        let Some(array) = object
            .ty
            .dimensions()
            .next()
            .filter(|_| !object.ty.is_dense())
        else {
            return self.objects.bytes(object).ok();
        };
        let parts =
            (0..array.count?).map(|index| self.content(&self.element(object, array, index).ok()?));
        Some(parts.collect::<Option<Vec<_>>>()?.concat())
    }
}
