//! The shapes of arrays, their elements and their sections.

use std::rc::Rc;

use gimli::DwAt;
use whyhang_debuginfo::dwarf::Die;
use whyhang_model::debug::array::Axis;
use whyhang_model::debug::{Absence, EvalError};

use super::{Indices, Object, ObjectReader};
use crate::error::{OPTIMIZED_OUT, Result, UNKNOWN_LENGTH, UNSUPPORTED};
use crate::locations::Location;
use crate::locations::dwarf_expression::DwarfEvaluator;
use crate::types::arrays::{MAX_DIMENSIONS, build, dimensions};
use crate::types::language::Language;
use crate::types::{Array, Type, TypeKind};

/// One subscript. A range holds both its ends.
#[derive(Clone, Copy)]
pub enum Subscript {
    One(i128),
    Range {
        first: Option<i128>,
        last: Option<i128>,
        step: i128,
    },
}

impl ObjectReader<'_> {
    /// The bounds that a dynamic type has now, and where its elements lie.
    pub fn shape(
        &self,
        ty: &Type,
        at: &Location,
        frame: Option<usize>,
    ) -> Result<(Type, Location)> {
        let TypeKind::Dynamic(die, element) = ty.kind() else {
            return Ok((ty.clone(), at.clone()));
        };
        let (die, mut location) = (*die, at.clone());
        let mut evaluator = self.dwarf_evaluator(die, frame);
        evaluator.object = at.address().ok();
        if die.has(gimli::DW_AT_data_location) {
            // A descriptor that was taken apart into registers cannot be read by its address.
            at.address().map_err(|error| match error {
                EvalError::Absent(_) | EvalError::Unreadable(_) => error,
                _ => OPTIMIZED_OUT,
            })?;
            for (name, lack) in [
                (gimli::DW_AT_allocated, Absence::NotAllocated),
                (gimli::DW_AT_associated, Absence::NotAssociated),
            ] {
                if evaluator.property(name)? == Some(0) {
                    return Err(EvalError::Absent(lack));
                }
            }
            let data = evaluator.property(gimli::DW_AT_data_location)?;
            location = Location::Memory(data.unwrap_or(0) as u64);
        }
        if die.tag == gimli::DW_TAG_string_type {
            return Ok((
                TypeKind::Text(self.string_length(evaluator)?).into(),
                location,
            ));
        }
        let dimensions = match evaluator.property(gimli::DW_AT_rank)? {
            None => dimensions(die),
            Some(rank) => {
                let any = die.children().next().ok_or(UNSUPPORTED)?;
                vec![any; (rank as usize).min(MAX_DIMENSIONS)]
            }
        };
        let language = Language::of(die).unwrap_or(self.state.language);
        let outermost = match language {
            Language::Fortran => dimensions.len().saturating_sub(1),
            _ => 0,
        };
        let property = |die: Die, index, name| {
            let pushed = (die.tag == gimli::DW_TAG_generic_subrange).then_some(index as u64);
            match (DwarfEvaluator {
                die,
                pushed,
                ..evaluator
            })
            .property(name)
            {
                // Without its outermost bound, the elements can still be reached one by one.
                Err(EvalError::Absent(_)) if index == outermost && is_extent(name) => Ok(None),
                bound => bound,
            }
        };
        let (element, _) = self.shape(element, at, frame)?;
        let ty = build(
            die,
            dimensions,
            &self.complete(&element),
            language,
            &property,
        )?;
        Ok((ty, location))
    }

    fn string_length(&self, string: DwarfEvaluator) -> Result<u64> {
        let (die, name) = (string.die, gimli::DW_AT_string_length);
        let length = match die.reference(name) {
            Some(variable) => self.integer_in(variable, string.frame)?,
            None if die.has(name) => {
                let size = die.number(gimli::DW_AT_string_length_byte_size);
                let size = size.or(die.number(gimli::DW_AT_byte_size)).unwrap_or(8);
                let length = Object::new(
                    Type::integer(size.clamp(1, 8), true),
                    string.location(name)?,
                );
                self.whole_number(&length)? as i64
            }
            None => (string.property(gimli::DW_AT_byte_size)?).ok_or(UNKNOWN_LENGTH)?,
        };
        Ok(length.max(0) as u64)
    }

    /// An element of the outermost dimension. Like C, it does not check the bounds.
    pub fn element(&self, whole: &Object, index: i128) -> Result<Object> {
        let TypeKind::Array(array) = whole.ty.kind() else {
            return Err(UNSUPPORTED);
        };
        if array.stride == 0
            && matches!(array.element.kind(), TypeKind::Array(a) if a.count.is_none())
        {
            return Err(OPTIMIZED_OUT);
        } else if !matches!(whole.location, Location::Memory(_)) {
            array.check(index)?;
        }
        let location = whole
            .location
            .part(array.offset(index), array.element.size());
        Ok(self.object(array.element.clone(), location, whole.frame))
    }

    /// Applies subscripts to the outermost dimensions, in that order.
    pub fn section(&self, whole: &Object, subscripts: &[Subscript]) -> Result<Object> {
        let (mut offset, mut kept, mut ty) = (0i64, Vec::new(), whole.ty.clone());
        let mut picked = Vec::new();
        for (array, subscript) in whole.ty.dimensions().zip(subscripts) {
            let first = match *subscript {
                Subscript::One(index) => {
                    array.check(index)?;
                    picked.push((index as i64, None));
                    index
                }
                Subscript::Range { step: 0, .. } => return Err(EvalError::ZeroStride),
                Subscript::Range { first, last, step } => {
                    let first = first.unwrap_or(array.lower.into());
                    let Some(last) = last.or(array.upper()) else {
                        return Err(EvalError::LastIndexNeeded);
                    };
                    let count = ((last - first + step) / step).max(0);
                    if count > 0 {
                        array.check(first)?;
                        array.check(first + (count - 1) * step)?;
                    }
                    picked.push((first as i64, Some((step as i64, count as u64))));
                    kept.push((count as u64, array.stride.wrapping_mul(step as i64)));
                    first
                }
            };
            (offset, ty) = (
                offset.wrapping_add(array.offset(first)),
                array.element.clone(),
            );
        }
        let indices = (!kept.is_empty()).then(|| Rc::new(self.indices(picked, &ty)));
        let span = if kept.is_empty() { ty.size() } else { u64::MAX };
        for (count, stride) in kept.into_iter().rev() {
            let (element, lower, count) = (ty, self.state.is_fortran().into(), Some(count));
            ty = TypeKind::Array(Array {
                element,
                lower,
                count,
                stride,
            })
            .into();
        }
        Ok(Object {
            indices,
            ..self.object(ty, whole.location.part(offset, span), whole.frame)
        })
    }

    /// `picked` has the first index of each subscript, and a range's step and count.
    fn indices(&self, mut picked: Vec<(i64, Option<(i64, u64)>)>, element: &Type) -> Indices {
        let whole = |it: &Array| (it.lower, Some((1, it.count.unwrap_or(0))));
        picked.extend(element.dimensions().map(whole));
        if self.state.is_fortran() {
            picked.reverse();
        }
        let (mut axes, mut fixed) = Indices::default();
        for (place, (first, range)) in picked.into_iter().enumerate() {
            match range {
                Some((step, count)) => axes.push(Axis { first, step, count }),
                None => fixed.push((place, first)),
            }
        }
        (axes, fixed)
    }

    /// Fortran's `cells%id`: one component of every element.
    pub fn field_of_each(&self, whole: &Object, name: &str) -> Result<Object> {
        let dimensions = Vec::from_iter(whole.ty.dimensions());
        let element = dimensions.last().ok_or(UNSUPPORTED)?.element.clone();
        let start = whole.location.address()?;
        let first = self.object(element.clone(), whole.location.clone(), whole.frame);
        let mut field = self.field(first, name)?;
        if !(field.location.address()).is_ok_and(|at| at.wrapping_sub(start) < element.size()) {
            return Err(EvalError::ComponentPerElement(name.to_owned()));
        }
        for array in dimensions.into_iter().rev() {
            field.ty = TypeKind::Array(Array {
                element: field.ty,
                ..array.clone()
            })
            .into();
        }
        Ok(field)
    }
}

fn is_extent(name: DwAt) -> bool {
    matches!(name, gimli::DW_AT_count | gimli::DW_AT_upper_bound)
}
