//! Types by their names, and conversions to them.

use whyhang_model::debug::EvalError;
use whyhang_target::arch::Architecture;

use super::Evaluator;
use crate::arch;
use crate::error::Result;
use crate::objects::Object;
use crate::objects::scalar::Scalar;
use crate::scopes::lookup::{LookupKind, ResolvedName};
use crate::syntax::{TypeModifier, TypeName};
use crate::types::records::MemberPosition;
use crate::types::{BaseClass, Real, Type, TypeKind};

fn built_in(keywords: &[String], architecture: Architecture) -> Type {
    let has = |word: &str| keywords.iter().any(|own| own == word);
    let is_signed = !has("unsigned");
    let real = match (has("double"), has("long")) {
        (true, true) => Some(Real::long_double(architecture)),
        (true, false) => Some(Real::Double),
        _ => has("float").then_some(Real::Single),
    };
    match real {
        Some(real) if has("_Complex") => Type::complex(real),
        Some(real) if has("long") => Type::base("long double", BaseClass::Real(real), real.size()),
        Some(real) => Type::real(real),
        None if has("void") => TypeKind::Void.into(),
        None if has("bool") || has("_Bool") => Type::base("bool", BaseClass::Boolean, 1),
        None if has("char") && has("signed") => Type::character(),
        None if has("char") && is_signed => arch::plain_character(architecture),
        None if has("char") => Type::base("unsigned char", BaseClass::Character { is_signed }, 1),
        None => {
            let sizes = [("short", 2), ("long", 8), ("__int128", 16)];
            let size = sizes.into_iter().find(|(word, _)| has(word));
            Type::integer(size.map_or(4, |(_, size)| size), is_signed)
        }
    }
}

/// Compilers leave out the typedefs that a program does not use.
fn standard(name: &str) -> Option<Type> {
    let name = name
        .strip_prefix("std::")
        .unwrap_or(name)
        .strip_suffix("_t")?;
    let bits = match name.strip_prefix('u').unwrap_or(name) {
        "size" | "ssize" | "ptrdiff" | "intptr" | "int64" => 64,
        "int32" => 32,
        "int16" => 16,
        "int8" => 8,
        _ => return None,
    };
    Some(Type::integer(
        bits / 8,
        !name.starts_with('u') && name != "size",
    ))
}

impl Evaluator<'_> {
    /// The type that a bare name stands for, unless a variable has that name.
    pub fn is_type(&self, name: &str) -> bool {
        let value = self
            .state
            .scope
            .as_ref()
            .and_then(|scope| scope.find(name, LookupKind::Value));
        value.is_none() && self.defined_type(name, LookupKind::Type).is_ok()
    }

    fn defined_type(&self, name: &str, lookup: LookupKind) -> Result<Type> {
        match (self.state.find(name, lookup)?, standard(name)) {
            (Some(ResolvedName::Entry(die)), _) => Ok(Type::of(die, self.state.language)),
            (_, Some(ty)) => Ok(ty),
            _ => Err(EvalError::UnknownTypeName(name.to_owned())),
        }
    }

    pub fn type_named(&self, written: &TypeName) -> Result<Type> {
        let mut ty = match &written.name {
            Some(name) if written.is_tag => self.defined_type(name, LookupKind::Tag)?,
            Some(name) => self.defined_type(name, LookupKind::Type)?,
            None => built_in(&written.keywords, self.state.space.architecture()),
        };
        if written.keywords.iter().any(|word| word == "const") {
            ty = TypeKind::Qualified("const", ty).into();
        }
        Ok(written.modifiers.iter().fold(ty, |ty, layer| match *layer {
            TypeModifier::Pointer => ty.pointer(),
            TypeModifier::Reference => TypeKind::Reference(ty).into(),
            TypeModifier::Array(count) => self.objects.complete(&ty).array(0, count),
        }))
    }

    pub fn cast(&self, object: Object, ty: &Type) -> Result<Object> {
        let ty = &self.objects.complete(ty);
        let in_place = |ty: &Type| {
            Ok(self
                .objects
                .object(ty.clone(), object.location.clone(), object.frame))
        };
        match (object.ty.kind(), ty.kind()) {
            (TypeKind::Record(_), TypeKind::Reference(to)) if !to.is_scalar() => {
                self.cast(object, to)
            }
            (_, TypeKind::Reference(to)) => in_place(to),
            (TypeKind::Unknown, _) => in_place(ty),
            (TypeKind::Record(from), TypeKind::Record(to)) => {
                match (from.path_to_base(to), to.path_to_base(from)) {
                    (Some(path), _) => self.objects.along(&object, &path),
                    (_, Some(path)) => {
                        let offsets = path.iter().map(|base| match base.position {
                            MemberPosition::Bytes(offset) => Ok(offset),
                            _ => Err(EvalError::VirtualBase),
                        });
                        let back = offsets
                            .collect::<Result<Vec<_>>>()?
                            .into_iter()
                            .fold(0, i64::wrapping_sub);
                        Ok(self.objects.object(
                            ty.clone(),
                            object.location.part(back, ty.size()),
                            object.frame,
                        ))
                    }
                    _ => in_place(ty),
                }
            }
            (TypeKind::Pointer(from), TypeKind::Pointer(to))
                if matches!(
                    (from.kind(), to.kind()),
                    (TypeKind::Record(_), TypeKind::Record(_))
                ) && self.objects.whole_number(&object)? != 0 =>
            {
                // A base class need not lie at the start.
                let address = self
                    .cast(self.objects.pointee(&object)?, to)?
                    .location
                    .address()?;
                Ok(Object::integer(ty.clone(), address.into()))
            }
            _ if ty.is_scalar() => {
                let value = Scalar::of(&self.objects, &self.decayed(object.clone())?)?;
                Ok(Object {
                    frame: object.frame,
                    ..value.to(ty)
                })
            }
            (_, TypeKind::Array(_) | TypeKind::Record(_)) if object.location.address().is_ok() => {
                in_place(ty)
            }
            _ => Err(EvalError::InvalidCast {
                from: object.ty.name(self.state.language),
                to: ty.name(self.state.language),
            }),
        }
    }
}
