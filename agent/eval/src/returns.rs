//! Where a function leaves its result, by the x86-64 System V ABI.

use gimli::AttributeValue;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_debuginfo::dwarf::Die;

use crate::location::{Location, Piece};
use crate::object::Object;
use crate::records::{Position, Record};
use crate::scope::Scope;
use crate::target::{ST0, Target, XMM0};
use crate::types::{Class, Kind, Real, Type};

const RAX: u16 = 0;
const RDX: u16 = 1;
/// How many members are looked at. What fits two registers has far fewer.
const MAX_MEMBERS: usize = 4096;

/// What eight bytes of the result hold. Where kinds meet, the greater wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Word {
    Empty,
    /// The upper half of the vector register that holds the word before.
    VectorRest,
    Vector,
    X87,
    Integer,
}

impl Target<'_> {
    pub fn result_of(&self, callee: &BinaryAddress) -> Option<Object> {
        let (scope, frame) = (Scope::at(callee, 0)?, self.chosen()?);
        // The optimiser's private copies of a function need not return what the source does.
        let symbol = callee
            .function()
            .map(|function| function.name)
            .unwrap_or_default();
        let is_copy = [&b".isra"[..], b".part"]
            .iter()
            .any(|part| memchr::memmem::find(symbol, part).is_some());
        let convention = scope.physical.attribute(gimli::DW_AT_calling_convention);
        let is_private = matches!(
            convention,
            Some((_, AttributeValue::CallingConvention(gimli::DW_CC_nocall)))
        );
        let ty = self.complete(&Type::of_variable(scope.physical, scope.language));
        if matches!(ty.kind(), Kind::Void | Kind::Unknown | Kind::Dynamic(..)) || ty.size() == 0 {
            return None;
        } else if is_copy || is_private {
            return Some(Object::new(
                ty,
                Location::Nowhere(super::fault::OPTIMIZED_OUT),
            ));
        }
        let register = |number, offset| Location::Register {
            frame,
            number,
            offset,
        };
        let piece = |bits, location| Piece {
            bits,
            skipped: 0,
            location,
        };
        let mut words = [Word::Empty; 2];
        let fits = ty.size() <= 16 && classify(&ty, 0, &mut words, &mut { MAX_MEMBERS }).is_some();
        let location = if ty.class() == Some(Class::Complex(Real::Extended)) {
            Location::Pieces(
                [ST0, ST0 + 1]
                    .map(|number| piece(128, register(number, 0)))
                    .into(),
                0,
            )
        } else if !fits {
            Location::Memory(super::scalar::unsigned(&self.register(frame, RAX).ok()?) as u64)
        } else if words[0] == Word::X87 {
            register(ST0, 0)
        } else {
            let (mut integers, mut vectors) = ([RAX, RDX].into_iter(), XMM0..);
            let pieces = words.map(|word| match word {
                Word::Integer => integers.next().map(|number| register(number, 0)),
                Word::Vector => vectors.next().map(|number| register(number, 0)),
                Word::VectorRest => Some(register(XMM0, 8)),
                Word::Empty | Word::X87 => None,
            });
            let padding = || Location::computed(&[0; 8]);
            Location::Pieces(
                pieces
                    .map(|at| piece(64, at.unwrap_or_else(padding)))
                    .into(),
                0,
            )
        };
        Some(self.object(ty, location, None))
    }
}

/// None if the value is returned in memory.
fn classify(ty: &Type, offset: u64, words: &mut [Word; 2], budget: &mut usize) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    let kinds = match (ty.kind(), ty.class()) {
        (Kind::Record(record), _) => {
            has_plain_methods(record).then_some(())?;
            return record
                .members()
                .iter()
                .try_for_each(|member| match member.position {
                    Position::Bytes(at) => {
                        classify(&member.ty, offset.checked_add(at as u64)?, words, budget)
                    }
                    Position::Bits { first, .. } => {
                        *words.get_mut((offset.checked_add(first / 8)? / 8) as usize)? =
                            Word::Integer;
                        Some(())
                    }
                    Position::Static => Some(()),
                    Position::Computed => None,
                });
        }
        (Kind::Array(array), _) => {
            let at = |index: u64| offset.checked_add(index.checked_mul(array.element.size())?);
            let mut indexes = 0..array.count.unwrap_or(0);
            return indexes
                .try_for_each(|index| classify(&array.element, at(index)?, words, budget));
        }
        (_, Some(Class::Real(Real::Extended))) => [Word::X87; 2],
        (_, Some(Class::Real(_))) => [Word::Vector, Word::VectorRest],
        (_, Some(Class::Complex(_))) => [Word::Vector; 2],
        _ => [Word::Integer; 2],
    };
    // A member of a packed structure that is out of line sends the whole to memory.
    let alignment = match (ty.kind(), ty.class()) {
        (Kind::Text(_), _) => 1,
        (_, Some(Class::Complex(real))) => real.size(),
        _ => ty.size().max(1),
    };
    offset.is_multiple_of(alignment).then_some(())?;
    for (index, kind) in (offset / 8..offset.checked_add(ty.size())?.div_ceil(8)).zip(kinds) {
        let word = words.get_mut(index as usize)?;
        *word = kind.max(*word);
    }
    Some(())
}

/// Whether copying its bytes copies it, and it owns nothing that would then be freed twice.
pub fn is_plain(record: &Record) -> bool {
    let is_special = |member: &super::records::Member| match member.ty.kind() {
        Kind::Record(inner) => !has_plain_methods(inner),
        kind => matches!(kind, Kind::Dynamic(..)),
    };
    has_plain_methods(record) && record.search(&is_special, &|_| true).is_none()
}

/// Clang says so; with GCC, a class's own destructor, copying or virtual methods give it away.
fn has_plain_methods(record: &Record) -> bool {
    if let Some(AttributeValue::CallingConvention(way)) =
        record.die.own(gimli::DW_AT_calling_convention)
    {
        return way != gimli::DW_CC_pass_by_reference;
    }
    let class = record.die.name().and_then(|name| name.split('<').next());
    let copies = |method: Die| {
        let mut parameters = method
            .children_tagged(gimli::DW_TAG_formal_parameter)
            .skip(1);
        let only = parameters.next().filter(|_| parameters.next().is_none());
        let from = only.and_then(
            |only| match Type::of_variable(only, record.language).kind() {
                Kind::Reference(from) => Some(from.clone()),
                _ => None,
            },
        );
        from.is_some_and(|from| matches!(from.kind(), Kind::Record(from) if from.is_same(record)))
    };
    let is_special = |method: Die| {
        let is_written = !method.has(gimli::DW_AT_artificial)
            && !method.has(gimli::DW_AT_deleted)
            && method.number(gimli::DW_AT_defaulted) != Some(1);
        let name = method.name().unwrap_or_default();
        method.has(gimli::DW_AT_virtuality)
            || (is_written && (name.starts_with('~') || (Some(name) == class && copies(method))))
    };
    !record.die.is_declaration()
        && !record
            .die
            .children_tagged(gimli::DW_TAG_subprogram)
            .any(is_special)
}
