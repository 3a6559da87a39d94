//! The value that a function has just returned.

use gimli::AttributeValue;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_model::debug::{Absence, EvalError};

use super::{Object, ObjectReader};
use crate::arch;
use crate::arch::ReturnLocation;
use crate::error::OPTIMIZED_OUT;
use crate::locations::{Location, Piece};
use crate::scopes::FunctionScope;
use crate::types::integers::unsigned;
use crate::types::{Type, TypeKind};

impl ObjectReader<'_> {
    pub fn result_of(&self, callee: &BinaryAddress, passed: Option<u64>) -> Option<Object> {
        let (scope, frame) = (FunctionScope::at(callee, 0)?, self.state.chosen()?);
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
        if matches!(
            ty.kind(),
            TypeKind::Void | TypeKind::Unknown | TypeKind::Dynamic(..)
        ) || ty.size() == 0
        {
            return None;
        } else if is_copy || is_private {
            return Some(Object::new(ty, Location::Nowhere(OPTIMIZED_OUT)));
        }
        let register = |number, offset| Location::Register {
            frame,
            number,
            offset,
        };
        let location = match arch::return_location(self.state.space.architecture(), &ty) {
            ReturnLocation::AsPassed => passed.map_or(
                Location::Nowhere(EvalError::Absent(Absence::NotSaved)),
                Location::Memory,
            ),
            ReturnLocation::Indirect(number) => {
                Location::Memory(unsigned(&self.state.register(frame, number).ok()?) as u64)
            }
            ReturnLocation::Register(number) => register(number, 0),
            ReturnLocation::Pieces { bits, parts } => {
                let pieces = parts.into_iter().map(|part| Piece {
                    bits,
                    skipped: 0,
                    location: match part {
                        Some((number, offset)) => register(number, offset),
                        None => Location::computed(&[0; 8]),
                    },
                });
                Location::Pieces(pieces.collect(), 0)
            }
        };
        Some(self.object(ty, location, None))
    }
}
