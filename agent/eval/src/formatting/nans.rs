//! Looking for NaNs in all of a value, also in the elements that are not shown.

use whyhang_model::debug::EvalError;

use crate::error::Result;
use crate::objects::{Object, ObjectReader};
use crate::types::containers::first_argument;
use crate::types::records::MemberPosition;
use crate::types::{BaseClass, Real, Type, TypeKind, floats};

pub const MAX_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: u64 = 256 << 10;
/// What it costs to look at one member or one element on its own, in bytes of an array.
const COST_OF_A_PART: u64 = 2048;
const MAX_NESTING: usize = 32;
/// The most floats in a structure that are found by their offsets alone.
const MAX_OFFSETS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Nans {
    None,
    Found,
    /// None up to the limit.
    Unfinished,
}

struct NanSearch<'a> {
    objects: &'a ObjectReader<'a>,
    budget: u64,
}

/// Why a search has not got through a value.
enum Interruption {
    OutOfBudget,
    Unreadable,
}

type Searched<T> = std::result::Result<T, Interruption>;

impl From<EvalError> for Interruption {
    fn from(_: EvalError) -> Self {
        Self::Unreadable
    }
}

pub fn search(objects: &ObjectReader, object: &Object) -> Nans {
    let budget = MAX_BYTES + COST_OF_A_PART;
    match (NanSearch { objects, budget }).within(object, 0) {
        Ok(true) => Nans::Found,
        Err(Interruption::OutOfBudget) => Nans::Unfinished,
        _ => Nans::None,
    }
}

/// Adds where a type has floats. None if that depends on the value, or they are many.
fn offsets(ty: &Type, base: u64, all: &mut Vec<(u64, Real)>, budget: &mut usize) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    match (ty.kind(), ty.class()) {
        (_, Some(BaseClass::Real(real))) => all.push((base, real)),
        (_, Some(BaseClass::Complex(real))) => {
            all.extend([(base, real), (base.checked_add(real.size())?, real)])
        }
        (TypeKind::Dynamic(_, element), _) => has_no_floats(element, budget)?,
        (TypeKind::Record(record), _) if record.container.is_some_and(|c| c.is_string()) => {}
        // Which member of a union holds the value is not known.
        (TypeKind::Record(record), _) if record.die.tag == gimli::DW_TAG_union_type => {}
        (TypeKind::Record(record), _) if record.container.is_some() => {
            has_no_floats(&first_argument(record)?, budget)?;
        }
        (TypeKind::Record(record), _) => {
            for member in record.members() {
                match member.position {
                    MemberPosition::Bytes(at) => {
                        offsets(&member.ty, base.checked_add(at as u64)?, all, budget)?
                    }
                    MemberPosition::Computed => return None,
                    MemberPosition::Bits { .. } | MemberPosition::Static => {}
                }
            }
        }
        (TypeKind::Array(array), _) => {
            let before = all.len();
            for index in 0..array.count.unwrap_or(0) {
                let at = index.checked_mul(array.stride.try_into().ok()?)?;
                offsets(&array.element, base.checked_add(at)?, all, budget)?;
                if all.len() == before {
                    break;
                }
            }
        }
        _ => {}
    }
    Some(())
}

fn has_no_floats(ty: &Type, budget: &mut usize) -> Option<()> {
    let mut floats = Vec::new();
    // A type may hold a vector of itself. Halving the budget keeps that shallow.
    *budget /= 2;
    offsets(ty, 0, &mut floats, budget).filter(|()| floats.is_empty())
}

fn has_nan(bytes: &[u8], stride: usize, (offset, real): (u64, Real)) -> bool {
    let floats = bytes
        .get(offset as usize..)
        .unwrap_or_default()
        .chunks(stride);
    match real {
        Real::Double => floats
            .filter_map(<[u8]>::first_chunk)
            .any(|b| f64::from_le_bytes(*b).is_nan()),
        Real::Single => floats
            .filter_map(<[u8]>::first_chunk)
            .any(|b| f32::from_le_bytes(*b).is_nan()),
        _ => (floats.filter_map(|b| b.get(..real.size() as usize)))
            .any(|b| floats::value(real, b).is_nan()),
    }
}

impl NanSearch<'_> {
    fn spend(&mut self, bytes: u64) -> Searched<()> {
        self.budget = self
            .budget
            .checked_sub(bytes)
            .ok_or(Interruption::OutOfBudget)?;
        Ok(())
    }

    /// A part that cannot be read has no NaN.
    fn part(&mut self, part: Result<Object>, depth: usize) -> Searched<bool> {
        match part
            .map_err(Interruption::from)
            .and_then(|part| self.within(&part, depth + 1))
        {
            Err(Interruption::Unreadable) => Ok(false),
            found => found,
        }
    }

    fn within(&mut self, object: &Object, depth: usize) -> Searched<bool> {
        self.spend(COST_OF_A_PART)?;
        let objects = self.objects;
        if depth > MAX_NESTING || object.present().is_err() {
            return Ok(false);
        } else if let Some(contents) = objects.contents(object)? {
            return self.within(&contents.elements, depth + 1);
        }
        match object.ty.kind() {
            TypeKind::Base { .. } => self.run(object, &object.ty, 1, 0).unwrap_or(Ok(false)),
            TypeKind::Record(record) if record.die.tag != gimli::DW_TAG_union_type => {
                let members = record.members().iter();
                for member in
                    members.filter(|member| !matches!(member.position, MemberPosition::Static))
                {
                    if self.part(objects.member(object, member), depth)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            TypeKind::Array(array) => {
                let (mut element, mut count) = (&array.element, array.count.unwrap_or(0));
                let mut stride = array.stride;
                // Dimensions without gaps between them are one long row.
                while let TypeKind::Array(inner) = element.kind()
                    && inner.count.and_then(|n| inner.stride.checked_mul(n as i64)) == Some(stride)
                {
                    count = count.saturating_mul(inner.count.unwrap_or(0));
                    (element, stride) = (&inner.element, inner.stride);
                }
                if let Some(found) = self.run(object, element, count, stride) {
                    return found;
                }
                for index in 0..i128::from(array.count.unwrap_or(0)) {
                    if self.part(
                        objects.element(object, index + i128::from(array.lower)),
                        depth,
                    )? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }

    /// Reads many elements at once. None if they have to be looked at one by one.
    fn run(
        &mut self,
        first: &Object,
        element: &Type,
        count: u64,
        stride: i64,
    ) -> Option<Searched<bool>> {
        let mut floats = Vec::new();
        offsets(element, 0, &mut floats, &mut { MAX_OFFSETS })?;
        let Some(&(last, real)) = floats.iter().max() else {
            return Some(Ok(false));
        };
        let span = last
            .checked_add(real.size())
            .filter(|&span| span <= CHUNK_BYTES)?;
        let stride = if count == 1 {
            span
        } else {
            u64::try_from(stride).ok()?
        };
        let is_whole = count == 1 || first.location.address().is_ok();
        (is_whole && (span..=CHUNK_BYTES).contains(&stride)).then_some(())?;
        let mut scan = || {
            for start in (0..count).step_by((CHUNK_BYTES / stride) as usize) {
                let length = ((count - start).min(CHUNK_BYTES / stride) - 1) * stride + span;
                self.spend(length)?;
                let at = first.location.part((start * stride) as i64, length);
                let bytes = self.objects.read(&at, length)?;
                if floats
                    .iter()
                    .any(|&float| has_nan(&bytes, stride as usize, float))
                {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        Some(scan())
    }
}
