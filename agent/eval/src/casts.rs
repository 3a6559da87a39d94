//! Types by their names, and conversions to them.

use crate::arithmetic::complex;
use crate::fault::{Result, refuse};
use crate::names::{Found, Sought};
use crate::object::Object;
use crate::records::Position;
use crate::scalar::Scalar;
use crate::syntax::{Layer, TypeName};
use crate::target::Target;
use crate::types::{Class, Kind, Real, Type};

fn built_in(keywords: &[String]) -> Type {
    let has = |word: &str| keywords.iter().any(|own| own == word);
    let is_signed = !has("unsigned");
    let real = match (has("double"), has("long")) {
        (true, true) => Some(Real::Extended),
        (true, false) => Some(Real::Double),
        _ => has("float").then_some(Real::Single),
    };
    match real {
        Some(real) if has("_Complex") => complex(real),
        Some(real) => Type::real(real),
        None if has("void") => Kind::Void.into(),
        None if has("bool") || has("_Bool") => Type::base("bool", Class::Boolean, 1),
        None if has("char") && is_signed => Type::character(),
        None if has("char") => Type::base("unsigned char", Class::Character { is_signed }, 1),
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

impl Target<'_> {
    /// The type that a bare name stands for, unless a variable has that name.
    pub fn is_type(&self, name: &str) -> bool {
        let value = self
            .scope
            .as_ref()
            .and_then(|scope| scope.find(name, Sought::Value));
        value.is_none() && self.defined_type(name, Sought::Type).is_ok()
    }

    fn defined_type(&self, name: &str, sought: Sought) -> Result<Type> {
        match (self.find(name, sought)?, standard(name)) {
            (Some(Found::Entry(die)), _) => Ok(Type::of(die, self.language)),
            (_, Some(ty)) => Ok(ty),
            _ => refuse(format!(
                "No type \"{name}\" in current context. Write it as the source does."
            )),
        }
    }

    pub fn type_named(&self, written: &TypeName) -> Result<Type> {
        let mut ty = match &written.name {
            Some(name) if written.is_tag => self.defined_type(name, Sought::Tag)?,
            Some(name) => self.defined_type(name, Sought::Type)?,
            None => built_in(&written.keywords),
        };
        if written.keywords.iter().any(|word| word == "const") {
            ty = Kind::Qualified("const", ty).into();
        }
        Ok(written.layers.iter().fold(ty, |ty, layer| match *layer {
            Layer::Pointer => ty.pointer(),
            Layer::Reference => Kind::Reference(ty).into(),
            Layer::Array(count) => self.complete(&ty).array(0, count),
        }))
    }

    pub fn cast(&self, object: Object, ty: &Type) -> Result<Object> {
        let ty = &self.complete(ty);
        let in_place =
            |ty: &Type| Ok(self.object(ty.clone(), object.location.clone(), object.frame));
        match (object.ty.kind(), ty.kind()) {
            (Kind::Record(_), Kind::Reference(to)) if !to.is_scalar() => self.cast(object, to),
            (_, Kind::Reference(to)) => in_place(to),
            (Kind::Unknown, _) => in_place(ty),
            (Kind::Record(from), Kind::Record(to)) => {
                match (from.path_to_base(to), to.path_to_base(from)) {
                    (Some(path), _) => self.along(&object, &path),
                    (_, Some(path)) => {
                        let offsets = path.iter().map(|base| match base.position {
                            Position::Bytes(offset) => Ok(offset),
                            _ => refuse("The base class is virtual. Cast it in `gdb RANK`."),
                        });
                        let back = offsets
                            .collect::<Result<Vec<_>>>()?
                            .into_iter()
                            .fold(0, i64::wrapping_sub);
                        Ok(self.object(
                            ty.clone(),
                            object.location.part(back, ty.size()),
                            object.frame,
                        ))
                    }
                    _ => in_place(ty),
                }
            }
            (Kind::Pointer(from), Kind::Pointer(to))
                if matches!((from.kind(), to.kind()), (Kind::Record(_), Kind::Record(_)))
                    && self.whole_number(&object)? != 0 =>
            {
                // A base class need not lie at the start.
                let address = self.cast(self.pointee(&object)?, to)?.location.address()?;
                Ok(Object::integer(ty.clone(), address.into()))
            }
            _ if ty.is_scalar() => {
                let value = Scalar::of(self, &self.decayed(object.clone())?)?;
                Ok(Object {
                    frame: object.frame,
                    ..value.to(ty)
                })
            }
            (_, Kind::Array(_) | Kind::Record(_)) if object.location.address().is_ok() => {
                in_place(ty)
            }
            _ => refuse(format!(
                "A value of type {} cannot be cast to {}. Cast a pointer to it.",
                object.ty.name(self.language),
                ty.name(self.language)
            )),
        }
    }
}
