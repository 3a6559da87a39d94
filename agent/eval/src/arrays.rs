//! The shapes of arrays, their elements and their sections.

use gimli::{AttributeValue, DwAt};
use whyhang_debuginfo::dwarf::Die;

use crate::fault::{Fault, OPTIMIZED_OUT, Result, UNKNOWN_LENGTH, not_understood, refuse};
use crate::location::Location;
use crate::machine::{Machine, constant};
use crate::object::Object;
use crate::scope::Language;
use crate::target::Target;
use crate::types::{Array, Kind, Type};

/// Fortran allows 15.
const MAX_DIMENSIONS: usize = 32;

/// Reads an attribute of a dimension, whose index is given too.
type Property<'a> = &'a dyn Fn(Die, usize, DwAt) -> Result<Option<i64>>;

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

/// The type that `die` describes, as far as it is known without a process.
pub fn of(die: Die, element: Type, language: Language) -> Type {
    let fixed = |dimension: Die, _, name| match dimension.attribute(name) {
        None => Ok(None),
        Some((_, value)) => Ok(Some(constant(value).ok_or(OPTIMIZED_OUT)? as i64)),
    };
    let is_dynamic = matches!(element.kind(), Kind::Dynamic(..))
        || [gimli::DW_AT_data_location, gimli::DW_AT_rank]
            .iter()
            .any(|&name| die.has(name));
    let ty = (!is_dynamic).then(|| build(die, dimensions(die), &element, language, &fixed).ok());
    ty.flatten()
        .unwrap_or_else(|| Kind::Dynamic(die, element).into())
}

fn dimensions(array: Die) -> Vec<Die> {
    let all = array.children_tagged(gimli::DW_TAG_subrange_type);
    all.take(MAX_DIMENSIONS).collect()
}

fn build(
    array: Die,
    dimensions: Vec<Die>,
    element: &Type,
    language: Language,
    property: Property,
) -> Result<Type> {
    let is_fortran = language == Language::Fortran;
    let is_column_major = match array.own(gimli::DW_AT_ordering) {
        Some(AttributeValue::Ordering(ordering)) => ordering == gimli::DW_ORD_col_major,
        _ => is_fortran,
    };
    let mut innermost_first = Vec::from_iter(dimensions.into_iter().enumerate());
    if !is_column_major {
        innermost_first.reverse();
    }
    let mut ty = element.clone();
    for (index, dimension) in innermost_first {
        let get = |name| property(dimension, index, name);
        let lower = get(gimli::DW_AT_lower_bound)?.unwrap_or(is_fortran.into());
        let up_to = |upper: i64| upper.saturating_sub(lower).saturating_add(1);
        let count = match get(gimli::DW_AT_count)? {
            None => get(gimli::DW_AT_upper_bound)?.map(up_to),
            count => count,
        };
        ty = Type::from(Kind::Array(Array {
            lower,
            count: count.map(|count| count.max(0) as u64),
            stride: get(gimli::DW_AT_byte_stride)?.unwrap_or(ty.size() as i64),
            element: ty,
        }));
    }
    Ok(ty)
}

impl Type {
    /// Whether its elements, if it has any, follow one another without gaps.
    pub fn is_dense(&self) -> bool {
        self.dimensions()
            .all(|array| array.stride == array.element.size() as i64)
    }

    /// Outermost first.
    pub fn dimensions(&self) -> impl Iterator<Item = &Array> {
        fn of(ty: &Type) -> Option<&Array> {
            match ty.kind() {
                Kind::Array(array) => Some(array),
                _ => None,
            }
        }
        std::iter::successors(of(self), |array| of(&array.element))
    }
}

impl Array {
    pub fn upper(&self) -> Option<i128> {
        Some(i128::from(self.lower) + i128::from(self.count?) - 1)
    }

    fn offset(&self, index: i128) -> i64 {
        (index as i64)
            .wrapping_sub(self.lower)
            .wrapping_mul(self.stride)
    }

    pub fn check(&self, index: i128) -> Result<()> {
        let lower = self.lower;
        match self.upper() {
            _ if self.count == Some(0) => {
                refuse(format!("It is empty, and has no element {index}."))
            }
            Some(upper) if !(lower.into()..=upper).contains(&index) => refuse(format!(
                "The index {index} is out of bounds. Give one from {lower} to {upper}."
            )),
            _ => Ok(()),
        }
    }
}

impl Target<'_> {
    /// The bounds that a dynamic type has now, and where its elements lie.
    pub fn shape(
        &self,
        ty: &Type,
        at: &Location,
        frame: Option<usize>,
    ) -> Result<(Type, Location)> {
        let Kind::Dynamic(die, element) = ty.kind() else {
            return Ok((ty.clone(), at.clone()));
        };
        let (die, mut location) = (*die, at.clone());
        let mut machine = Machine::new(self, die, frame);
        machine.object = at.address().ok();
        if die.has(gimli::DW_AT_data_location) {
            // A descriptor that was taken apart into registers cannot be read by its address.
            at.address().map_err(|fault| match fault {
                Fault::Said(_) => OPTIMIZED_OUT,
                fault => fault,
            })?;
            for (name, lack) in [
                (gimli::DW_AT_allocated, "not allocated"),
                (gimli::DW_AT_associated, "not associated"),
            ] {
                if machine.property(name)? == Some(0) {
                    return Err(Fault::Absent(lack));
                }
            }
            let data = machine.property(gimli::DW_AT_data_location)?;
            location = Location::Memory(data.unwrap_or(0) as u64);
        }
        if die.tag == gimli::DW_TAG_string_type {
            return Ok((Kind::Text(self.string_length(machine)?).into(), location));
        }
        let dimensions = match machine.property(gimli::DW_AT_rank)? {
            None => dimensions(die),
            Some(rank) => {
                let any = die.children().next().ok_or_else(not_understood)?;
                vec![any; (rank as usize).min(MAX_DIMENSIONS)]
            }
        };
        let language = Language::of(die).unwrap_or(self.language);
        let outermost = match language {
            Language::Fortran => dimensions.len().saturating_sub(1),
            _ => 0,
        };
        let property = |die: Die, index, name| {
            let pushed = (die.tag == gimli::DW_TAG_generic_subrange).then_some(index as u64);
            match (Machine {
                die,
                pushed,
                ..machine
            })
            .property(name)
            {
                // Without its outermost bound, the elements can still be reached one by one.
                Err(Fault::Absent(_)) if index == outermost && is_extent(name) => Ok(None),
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

    fn string_length(&self, string: Machine) -> Result<u64> {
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
        let Kind::Array(array) = whole.ty.kind() else {
            return Err(not_understood());
        };
        if array.stride == 0 && matches!(array.element.kind(), Kind::Array(a) if a.count.is_none())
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
        for (array, subscript) in whole.ty.dimensions().zip(subscripts) {
            let first = match *subscript {
                Subscript::One(index) => array.check(index).map(|()| index)?,
                Subscript::Range { step: 0, .. } => return refuse("A stride cannot be 0."),
                Subscript::Range { first, last, step } => {
                    let first = first.unwrap_or(array.lower.into());
                    let Some(last) = last.or(array.upper()) else {
                        return refuse("The array's length is not known. Give the last index too.");
                    };
                    let count = ((last - first + step) / step).max(0);
                    if count > 0 {
                        array.check(first)?;
                        array.check(first + (count - 1) * step)?;
                    }
                    kept.push((count as u64, array.stride.wrapping_mul(step as i64)));
                    first
                }
            };
            (offset, ty) = (
                offset.wrapping_add(array.offset(first)),
                array.element.clone(),
            );
        }
        let span = if kept.is_empty() { ty.size() } else { u64::MAX };
        for (count, stride) in kept.into_iter().rev() {
            let (element, lower, count) = (ty, self.is_fortran().into(), Some(count));
            ty = Kind::Array(Array {
                element,
                lower,
                count,
                stride,
            })
            .into();
        }
        Ok(self.object(ty, whole.location.part(offset, span), whole.frame))
    }

    /// Fortran's `cells%id`: one component of every element.
    pub fn field_of_each(&self, whole: &Object, name: &str) -> Result<Object> {
        let dimensions = Vec::from_iter(whole.ty.dimensions());
        let element = dimensions
            .last()
            .ok_or_else(not_understood)?
            .element
            .clone();
        let start = whole.location.address()?;
        let first = self.object(element.clone(), whole.location.clone(), whole.frame);
        let mut field = self.field(first, name)?;
        if !(field.location.address()).is_ok_and(|at| at.wrapping_sub(start) < element.size()) {
            return refuse(format!(
                "Each element has its own \"{name}\". Choose one element."
            ));
        }
        for array in dimensions.into_iter().rev() {
            field.ty = Kind::Array(Array {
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
