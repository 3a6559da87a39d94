//! The names of registers in expressions.

use gimli::AArch64;
use whyhang_model::debug::EvalError;

use crate::error::Result;
use crate::types::{Real, Type, TypeKind};

pub fn register_named(name: &str) -> Result<(u16, Type)> {
    let name = name.to_ascii_lowercase();
    let pointer_to = |kind: TypeKind| Type::from(kind).pointer();
    let index = name.get(1..).filter(|it| !it.starts_with('+'));
    let vector = |index: u16, ty| (AArch64::V0.0 + index, ty);
    Ok(
        match (name.as_bytes(), index.and_then(|it| it.parse().ok())) {
            (b"pc", _) => (AArch64::PC.0, pointer_to(TypeKind::Function(None))),
            (b"lr", _) => (AArch64::X30.0, pointer_to(TypeKind::Function(None))),
            (b"sp", _) => (AArch64::SP.0, pointer_to(TypeKind::Void)),
            (b"fp", _) => (AArch64::X29.0, pointer_to(TypeKind::Void)),
            ([b'x', ..], Some(index @ 0..31)) => (index, Type::integer(8, true)),
            ([b'w', ..], Some(index @ 0..31)) => (index, Type::integer(4, true)),
            ([b'v', ..], Some(index @ 0..32)) => {
                vector(index, Type::real(Real::Double).array(0, 2))
            }
            ([b'q', ..], Some(index @ 0..32)) => vector(index, Type::real(Real::Quad)),
            ([b'd', ..], Some(index @ 0..32)) => vector(index, Type::real(Real::Double)),
            ([b's', ..], Some(index @ 0..32)) => vector(index, Type::real(Real::Single)),
            ([b'h', ..], Some(index @ 0..32)) => vector(index, Type::real(Real::Half)),
            _ => return Err(EvalError::UnknownRegister(name)),
        },
    )
}
