//! Array types and their bounds.

use gimli::{AttributeValue, DwAt};
use whyhang_debuginfo::dwarf::Die;
use whyhang_model::debug::EvalError;

use super::integers::constant;
use super::language::Language;
use super::{Array, Type, TypeKind};
use crate::error::{OPTIMIZED_OUT, Result};

/// Fortran allows 15.
pub const MAX_DIMENSIONS: usize = 32;

/// Reads an attribute of a dimension, whose index is given too.
type Property<'a> = &'a dyn Fn(Die, usize, DwAt) -> Result<Option<i64>>;

/// The type that `die` describes, as far as it is known without a process.
pub fn of(die: Die, element: Type, language: Language) -> Type {
    let fixed = |dimension: Die, _, name| match dimension.attribute(name) {
        None => Ok(None),
        Some((_, value)) => Ok(Some(constant(value).ok_or(OPTIMIZED_OUT)? as i64)),
    };
    let is_dynamic = matches!(element.kind(), TypeKind::Dynamic(..))
        || [gimli::DW_AT_data_location, gimli::DW_AT_rank]
            .iter()
            .any(|&name| die.has(name));
    let ty = (!is_dynamic).then(|| build(die, dimensions(die), &element, language, &fixed).ok());
    ty.flatten()
        .unwrap_or_else(|| TypeKind::Dynamic(die, element).into())
}

pub fn dimensions(array: Die) -> Vec<Die> {
    let all = array.children_tagged(gimli::DW_TAG_subrange_type);
    all.take(MAX_DIMENSIONS).collect()
}

pub fn build(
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
        ty = Type::from(TypeKind::Array(Array {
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
                TypeKind::Array(array) => Some(array),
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

    pub fn offset(&self, index: i128) -> i64 {
        (index as i64)
            .wrapping_sub(self.lower)
            .wrapping_mul(self.stride)
    }

    pub fn check(&self, index: i128) -> Result<()> {
        let lower = self.lower;
        match self.upper() {
            _ if self.count == Some(0) => Err(EvalError::EmptyArray { index }),
            Some(upper) if !(lower.into()..=upper).contains(&index) => {
                Err(EvalError::OutOfBounds {
                    index,
                    lower,
                    upper,
                })
            }
            _ => Ok(()),
        }
    }
}
