//! Numbers, out of their bytes and back.

use crate::fault::{Result, refuse};
use crate::floats;
use crate::location::Location;
use crate::object::Object;
use crate::target::Target;
use crate::types::{Class, Kind, Type};

/// Floats wider than a `double` are rounded to one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Integer(i128),
    Real(f64),
    Complex(f64, f64),
}

pub fn unsigned(bytes: &[u8]) -> u128 {
    let low = bytes.iter().take(16).rev();
    low.fold(0, |value, &byte| value << 8 | u128::from(byte))
}

/// What is left of `value` in an integer of so many bits.
pub fn wrap(value: i128, bits: u64, is_signed: bool) -> i128 {
    match (128 - bits.min(128), is_signed) {
        (128, _) => 0,
        (spare, true) => value << spare >> spare,
        (spare, false) => ((value as u128) << spare >> spare) as i128,
    }
}

impl Scalar {
    pub fn of(target: &Target, object: &Object) -> Result<Self> {
        object.present()?;
        match object.ty.kind() {
            _ if object.ty.is_scalar() => Ok(Self::decode(&object.ty, &target.bytes(object)?)),
            Kind::Unknown => refuse(UNKNOWN_TYPE),
            _ => refuse(format!(
                "A value of type {} is not a number. Choose an element or a member.",
                object.ty.name(target.language)
            )),
        }
    }

    pub fn decode(ty: &Type, bytes: &[u8]) -> Self {
        match ty.class() {
            Some(Class::Real(real)) => Self::Real(floats::value(real, bytes)),
            Some(Class::Complex(real)) => {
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
            (Some(Class::Real(real)), _) => floats::bytes(real, re),
            (Some(Class::Complex(real)), _) => [re, im].map(|x| floats::bytes(real, x)).concat(),
            (Some(Class::Boolean), _) => u128::from(self.is_true()).to_le_bytes().to_vec(),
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

pub const UNKNOWN_TYPE: &str =
    "Its type is not known. Cast it to its declared type, as in (int) NAME, or build with -g.";

impl Target<'_> {
    pub fn whole_number(&self, object: &Object) -> Result<i128> {
        match Scalar::of(self, &self.referent(object.clone())?)? {
            Scalar::Integer(value) => Ok(value),
            _ => refuse("A whole number is needed there. Convert it, with (int) or int()."),
        }
    }

    /// An index or a count, which fits 64 bits so that sums of them cannot overflow.
    pub fn index(&self, object: &Object) -> Result<i128> {
        Ok((self.whole_number(object)? as i64).into())
    }
}
