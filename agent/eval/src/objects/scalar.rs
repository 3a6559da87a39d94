//! Numbers, out of their bytes and back.

use whyhang_model::debug::EvalError;

use super::{Object, ObjectReader};
use crate::error::Result;
use crate::locations::Location;
use crate::types::integers::{unsigned, wrap};
use crate::types::{BaseClass, Type, TypeKind, floats};

/// Floats wider than a `double` are rounded to one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Integer(i128),
    Real(f64),
    Complex(f64, f64),
}

impl Scalar {
    pub fn of(objects: &ObjectReader, object: &Object) -> Result<Self> {
        object.present()?;
        match object.ty.kind() {
            _ if object.ty.is_scalar() => Ok(Self::decode(&object.ty, &objects.bytes(object)?)),
            TypeKind::Unknown => Err(EvalError::UntypedSymbol),
            _ => Err(EvalError::NotANumber {
                ty: object.ty.name(objects.state.language),
            }),
        }
    }

    pub fn decode(ty: &Type, bytes: &[u8]) -> Self {
        match ty.class() {
            Some(BaseClass::Real(real)) => Self::Real(floats::value(real, bytes)),
            Some(BaseClass::Complex(real)) => {
                let (first, second) = bytes.split_at(bytes.len() / 2);
                Self::Complex(floats::value(real, first), floats::value(real, second))
            }
            _ => Self::Integer(wrap(unsigned(bytes) as i128, ty.size() * 8, ty.is_signed())),
        }
    }

    /// Converts it as an assignment would. `ty` is a scalar type.
    pub fn to(self, ty: &Type) -> Object {
        let (re, im) = self.parts();
        let bytes = match (ty.class(), self) {
            (Some(BaseClass::Real(real)), _) => floats::bytes(real, re),
            (Some(BaseClass::Complex(real)), _) => {
                [re, im].map(|x| floats::bytes(real, x)).concat()
            }
            (Some(BaseClass::Boolean), _) => u128::from(self.is_true()).to_le_bytes().to_vec(),
            (_, Self::Integer(value)) => value.to_le_bytes().to_vec(),
            _ => (re as i128).to_le_bytes().to_vec(),
        };
        Object::new(ty.clone(), Location::computed(&bytes))
    }

    /// Real and imaginary.
    pub fn parts(self) -> (f64, f64) {
        match self {
            Self::Integer(value) => (value as f64, 0.0),
            Self::Real(value) => (value, 0.0),
            Self::Complex(re, im) => (re, im),
        }
    }

    pub fn is_true(self) -> bool {
        self.parts() != (0.0, 0.0)
    }
}

impl ObjectReader<'_> {
    pub fn whole_number(&self, object: &Object) -> Result<i128> {
        match Scalar::of(self, &self.referent(object.clone())?)? {
            Scalar::Integer(value) => Ok(value),
            _ => Err(EvalError::NotAnInteger),
        }
    }

    /// An index or a count, which fits 64 bits so that sums of them cannot overflow.
    pub fn index(&self, object: &Object) -> Result<i128> {
        Ok((self.whole_number(object)? as i64).into())
    }
}
