//! Where a function leaves its result.

use gimli::X86_64;

use crate::arch::ReturnLocation;
use crate::types::records::{MemberPosition, has_plain_methods};
use crate::types::{BaseClass, Real, Type, TypeKind};

/// How many members are looked at. What fits two registers has far fewer.
const MAX_MEMBERS: usize = 4096;

/// What eight bytes of the result hold. Where kinds meet, the greater wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Eightbyte {
    Empty,
    /// The upper half of the vector register that holds the word before.
    VectorRest,
    Vector,
    X87,
    Integer,
}

pub fn return_location(ty: &Type) -> ReturnLocation {
    let mut words = [Eightbyte::Empty; 2];
    let fits = ty.size() <= 16 && classify(ty, 0, &mut words, &mut { MAX_MEMBERS }).is_some();
    if ty.class() == Some(BaseClass::Complex(Real::Extended)) {
        let parts = [X86_64::ST0, X86_64::ST1].map(|register| Some((register.0, 0)));
        return ReturnLocation::Pieces {
            bits: 128,
            parts: parts.into(),
        };
    } else if !fits {
        return ReturnLocation::Indirect(X86_64::RAX.0);
    } else if words[0] == Eightbyte::X87 {
        return ReturnLocation::Register(X86_64::ST0.0);
    }
    let (mut integers, mut vectors) =
        ([X86_64::RAX.0, X86_64::RDX.0].into_iter(), X86_64::XMM0.0..);
    let parts = words.map(|word| match word {
        Eightbyte::Integer => integers.next().map(|number| (number, 0)),
        Eightbyte::Vector => vectors.next().map(|number| (number, 0)),
        Eightbyte::VectorRest => Some((X86_64::XMM0.0, 8)),
        Eightbyte::Empty | Eightbyte::X87 => None,
    });
    ReturnLocation::Pieces {
        bits: 64,
        parts: parts.into(),
    }
}

/// None if the value is returned in memory.
fn classify(ty: &Type, offset: u64, words: &mut [Eightbyte; 2], budget: &mut usize) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    let kinds = match (ty.kind(), ty.class()) {
        (TypeKind::Record(record), _) => {
            has_plain_methods(record).then_some(())?;
            return record
                .members()
                .iter()
                .try_for_each(|member| match member.position {
                    MemberPosition::Bytes(at) => {
                        classify(&member.ty, offset.checked_add(at as u64)?, words, budget)
                    }
                    MemberPosition::Bits { first, .. } => {
                        *words.get_mut((offset.checked_add(first / 8)? / 8) as usize)? =
                            Eightbyte::Integer;
                        Some(())
                    }
                    MemberPosition::Static => Some(()),
                    MemberPosition::Computed => None,
                });
        }
        (TypeKind::Array(array), _) => {
            let at = |index: u64| offset.checked_add(index.checked_mul(array.element.size())?);
            let mut indexes = 0..array.count.unwrap_or(0);
            return indexes
                .try_for_each(|index| classify(&array.element, at(index)?, words, budget));
        }
        (_, Some(BaseClass::Real(Real::Extended))) => [Eightbyte::X87; 2],
        (_, Some(BaseClass::Real(_))) => [Eightbyte::Vector, Eightbyte::VectorRest],
        (_, Some(BaseClass::Complex(_))) => [Eightbyte::Vector; 2],
        _ => [Eightbyte::Integer; 2],
    };
    // A member of a packed structure that is out of line sends the whole to memory.
    let alignment = match (ty.kind(), ty.class()) {
        (TypeKind::Text(_), _) => 1,
        (_, Some(BaseClass::Complex(real))) => real.size(),
        _ => ty.size().max(1),
    };
    offset.is_multiple_of(alignment).then_some(())?;
    for (index, kind) in (offset / 8..offset.checked_add(ty.size())?.div_ceil(8)).zip(kinds) {
        let word = words.get_mut(index as usize)?;
        *word = kind.max(*word);
    }
    Some(())
}
