//! Where a function leaves its result.

use gimli::AArch64;
use whyhang_debuginfo::dwarf::Die;

use crate::arch::ReturnLocation;
use crate::types::records::{MemberPosition, has_plain_methods};
use crate::types::{BaseClass, Real, Type, TypeKind};

/// How many members are looked at. What fits four registers has far fewer.
const MAX_MEMBERS: usize = 4096;
const MAX_VECTORS: u64 = 4;

/// What one vector register can return.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Real(Real),
    /// Of so many bytes.
    Vector(u64),
}

/// The members of a result, as far as they matter.
#[derive(Default)]
struct Members {
    unit: Option<Unit>,
    is_mixed: bool,
    visited: usize,
}

pub fn return_location(ty: &Type) -> ReturnLocation {
    let mut members = Members::default();
    let Some(count) = members.count(ty, None) else {
        return ReturnLocation::AsPassed;
    };
    let in_registers = |first: u16, count: u64, bytes: u64| ReturnLocation::Pieces {
        bits: 8 * bytes,
        parts: ((first..).take(count as usize).map(|it| Some((it, 0)))).collect(),
    };
    let bytes = members.unit.map(|unit| match unit {
        Unit::Real(real) => real.size(),
        Unit::Vector(bytes) => bytes,
    });
    match bytes.filter(|_| !members.is_mixed && count <= MAX_VECTORS) {
        // Padding would make it an ordinary structure.
        Some(bytes) if bytes * count == ty.size() => in_registers(AArch64::V0.0, count, bytes),
        _ if ty.size() <= 16 => in_registers(AArch64::X0.0, 2, 8),
        _ => ReturnLocation::AsPassed,
    }
}

impl Members {
    /// How many units `ty` has. None if it must be returned in memory. `owner` has that type.
    fn count(&mut self, ty: &Type, owner: Option<Die>) -> Option<u64> {
        self.visited += 1;
        (self.visited <= MAX_MEMBERS).then_some(())?;
        let (unit, count) = match (ty.written(), ty.class()) {
            (TypeKind::Typedef(die, inner), _) => return self.count(inner, Some(*die)),
            (TypeKind::Qualified(_, inner), _) => return self.count(inner, owner),
            (TypeKind::Record(record), _) => {
                has_plain_methods(record).then_some(())?;
                let mut total = 0u64;
                for member in record.members() {
                    let count = match member.position {
                        MemberPosition::Static => 0,
                        MemberPosition::Computed => return None,
                        _ => self.count(&member.ty, Some(member.die))?,
                    };
                    total = match record.die.tag {
                        gimli::DW_TAG_union_type => total.max(count),
                        _ => total.saturating_add(count),
                    };
                }
                return Some(total);
            }
            (TypeKind::Array(_), _) if owner.is_some_and(is_vector) => match ty.size() {
                bytes @ (8 | 16) => (Some(Unit::Vector(bytes)), 1),
                _ => (None, 1),
            },
            (TypeKind::Array(array), _) => {
                let each = self.count(&array.element, None)?;
                return Some(each.saturating_mul(array.count.unwrap_or(0)));
            }
            (_, Some(BaseClass::Real(real))) => (Some(Unit::Real(real)), 1),
            (_, Some(BaseClass::Complex(real))) => (Some(Unit::Real(real)), 2),
            _ => (None, 1),
        };
        self.is_mixed |= unit.is_none() || self.unit.is_some_and(|own| Some(own) != unit);
        self.unit = self.unit.or(unit);
        Some(count)
    }
}

fn is_vector(owner: Die) -> bool {
    (owner.reference(gimli::DW_AT_type)).is_some_and(|array| array.has(gimli::DW_AT_GNU_vector))
}
