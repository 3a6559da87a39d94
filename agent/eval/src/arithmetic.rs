//! Operators on values, with the language's promotions.

use std::cmp::Ordering;

use crate::fault::{Result, refuse};
use crate::location::Location;
use crate::object::Object;
use crate::scalar::{Scalar, wrap};
use crate::scope::Language;
use crate::syntax::{Binary, Unary};
use crate::target::Target;
use crate::types::{Class, Kind, Real, Type};

/// Of a C string in a comparison.
const MAX_STRING_BYTES: usize = 64 << 10;

fn promoted(ty: &Type) -> Type {
    match ty.class() {
        Some(Class::Real(_) | Class::Complex(_)) => common(ty, ty),
        _ if ty.size() < 4 => Type::integer(4, true),
        _ => Type::integer(ty.size(), ty.is_signed()),
    }
}

/// The type in which two numbers meet. Results claim no more digits than a `double` has.
pub fn common(left: &Type, right: &Type) -> Type {
    let real = |ty: &Type| match ty.class() {
        Some(Class::Real(real) | Class::Complex(real)) => {
            Some(real.clamp(Real::Single, Real::Double))
        }
        _ => None,
    };
    let is_complex = [left, right]
        .iter()
        .any(|ty| matches!(ty.class(), Some(Class::Complex(_))));
    match real(left).max(real(right)) {
        Some(real) if is_complex => complex(real),
        Some(real) => Type::real(real),
        None => {
            let (left, right) = (promoted(left), promoted(right));
            let rank = |ty: &Type| (ty.size(), !ty.is_signed());
            if rank(&left) >= rank(&right) {
                left
            } else {
                right
            }
        }
    }
}

pub fn complex(real: Real) -> Type {
    let name = format!("complex {}", Type::real(real).name(Language::C));
    Type::base(&name, Class::Complex(real), 2 * real.size())
}

/// None if `operator` is no comparison. NaNs have no order.
fn compare(operator: Binary, order: Option<Ordering>) -> Option<bool> {
    Some(match operator {
        Binary::Equal => order.is_some_and(Ordering::is_eq),
        Binary::Unequal => !order.is_some_and(Ordering::is_eq),
        Binary::Less => order.is_some_and(Ordering::is_lt),
        Binary::Greater => order.is_some_and(Ordering::is_gt),
        Binary::AtMost => order.is_some_and(Ordering::is_le),
        Binary::AtLeast => order.is_some_and(Ordering::is_ge),
        _ => return None,
    })
}

fn integers(operator: Binary, a: i128, b: i128) -> Result<i128> {
    let shift = u32::try_from(b).ok();
    Ok(match operator {
        Binary::Add => a.wrapping_add(b),
        Binary::Subtract => a.wrapping_sub(b),
        Binary::Multiply => a.wrapping_mul(b),
        Binary::Divide | Binary::Remainder if b == 0 => {
            return refuse("Division by zero. Test the divisor first, with ?: or &&.");
        }
        Binary::Divide => a.wrapping_div(b),
        Binary::Remainder => a.wrapping_rem(b),
        Binary::Power if b < 0 => i128::from(matches!(a, 1 | -1)) * a.wrapping_pow(b as u32 & 1),
        Binary::Power => a.wrapping_pow(shift.unwrap_or(u32::MAX)),
        Binary::ShiftLeft => shift.and_then(|by| a.checked_shl(by)).unwrap_or(0),
        Binary::ShiftRight => shift.map_or(0, |by| a >> by.min(127)),
        Binary::BitAnd => a & b,
        Binary::BitOr => a | b,
        _ => a ^ b,
    })
}

fn reals(operator: Binary, left: Scalar, right: Scalar) -> Result<Scalar> {
    let ((a, b), (c, d)) = (left.parts(), right.parts());
    let norm = c * c + d * d;
    Ok(match (operator, left) {
        (Binary::Add, _) => Scalar::Complex(a + c, b + d),
        (Binary::Subtract, _) => Scalar::Complex(a - c, b - d),
        (Binary::Multiply, Scalar::Real(_)) => Scalar::Real(a * c),
        (Binary::Divide, Scalar::Real(_)) => Scalar::Real(a / c),
        (Binary::Power, Scalar::Real(_)) => Scalar::Real(a.powf(c)),
        (Binary::Multiply, _) => Scalar::Complex(a * c - b * d, a * d + b * c),
        (Binary::Divide, _) => Scalar::Complex((a * c + b * d) / norm, (b * c - a * d) / norm),
        _ => {
            return refuse("That operator takes whole numbers. Convert them, with (int) or int().");
        }
    })
}

impl Target<'_> {
    pub fn truth(&self, truth: bool) -> Object {
        let ty = match self.language {
            Language::C => Type::integer(4, true),
            Language::Cpp => Type::base("bool", Class::Boolean, 1),
            Language::Fortran => Type::base("logical", Class::Boolean, 4),
        };
        Object::integer(ty, truth.into())
    }

    pub fn is_true(&self, object: Object) -> Result<bool> {
        let object = self.held_pointer(&object)?.unwrap_or(object);
        match object.location {
            Location::PointerTo(..) => Ok(true),
            _ => Ok(Scalar::of(self, &self.decayed(object)?)?.is_true()),
        }
    }

    /// In C, an array or a function stands for its address.
    pub fn decayed(&self, object: Object) -> Result<Object> {
        let pointee = match object.ty.kind() {
            Kind::Array(array) if !self.is_fortran() => &array.element,
            Kind::Function(_) => &object.ty,
            _ => return Ok(object),
        };
        let pointer = Object::integer(pointee.pointer(), object.location.address()?.into());
        Ok(Object {
            frame: object.frame,
            ..pointer
        })
    }

    pub fn unary(&self, operator: Unary, operand: Object) -> Result<Object> {
        match (operator, operand.ty.kind()) {
            (Unary::Not, _) => return Ok(self.truth(!self.is_true(operand)?)),
            (Unary::Contents, Kind::Pointer(to)) if matches!(to.kind(), Kind::Void) => {
                return refuse("That is a void pointer. Cast it, as in *(double *) p.");
            }
            (Unary::Contents, _) => return self.pointee(&operand),
            (Unary::Address, _) if operand.bits.is_some() => {
                return refuse("A bit field has no address. Take that of its structure.");
            }
            (Unary::Address, _) => {
                let pointer =
                    Object::integer(operand.ty.pointer(), operand.location.address()?.into());
                return Ok(Object {
                    frame: operand.frame,
                    ..pointer
                });
            }
            _ => {}
        }
        let result = match (operator, Scalar::of(self, &operand)?) {
            (Unary::Minus, Scalar::Integer(value)) => Scalar::Integer(value.wrapping_neg()),
            (Unary::Minus, value) => Scalar::Complex(-value.parts().0, -value.parts().1),
            (Unary::Complement, Scalar::Integer(value)) => Scalar::Integer(!value),
            (Unary::Complement, _) => {
                return refuse("~ takes a whole number. Convert it with (int).");
            }
            (_, value) => value,
        };
        Ok(result.to(&promoted(&operand.ty)))
    }

    pub fn binary(&self, operator: Binary, left: Object, right: Object) -> Result<Object> {
        if compare(operator, None).is_some()
            && let Some(order) = self.order_of_texts(&left, &right)?
        {
            return Ok(self.truth(compare(operator, Some(order)) == Some(true)));
        }
        let plain = |object: Object| self.decayed(self.held_pointer(&object)?.unwrap_or(object));
        let (left, right) = (plain(left)?, plain(right)?);
        if let Some(result) = self.with_pointers(operator, &left, &right)? {
            return Ok(result);
        }
        let (a, b) = (Scalar::of(self, &left)?, Scalar::of(self, &right)?);
        let is_shift = matches!(operator, Binary::ShiftLeft | Binary::ShiftRight);
        let ty = common(&left.ty, if is_shift { &left.ty } else { &right.ty });
        let converted = |value: Scalar| Scalar::of(self, &value.to(&ty));
        let (a, b) = (converted(a)?, converted(b)?);
        let order = match (a, b) {
            (Scalar::Integer(a), Scalar::Integer(b)) if ty.is_signed() => Some(a.cmp(&b)),
            (Scalar::Integer(a), Scalar::Integer(b)) => Some((a as u128).cmp(&(b as u128))),
            (Scalar::Real(a), Scalar::Real(b)) => a.partial_cmp(&b),
            _ => (a == b).then_some(Ordering::Equal),
        };
        Ok(match (compare(operator, order), a, b) {
            (Some(truth), ..) => self.truth(truth),
            (_, Scalar::Integer(a), Scalar::Integer(b)) => {
                Scalar::Integer(integers(operator, a, b)?).to(&ty)
            }
            _ => reals(operator, a, b)?.to(&ty),
        })
    }

    fn with_pointers(
        &self,
        operator: Binary,
        left: &Object,
        right: &Object,
    ) -> Result<Option<Object>> {
        let is_pointer = |object: &Object| matches!(object.ty.kind(), Kind::Pointer(_));
        let step =
            |pointer: &Object| Ok(i128::from(self.pointee(pointer)?.ty.size().max(1) as i64));
        let moved = |pointer: &Object, by: i128| {
            let size: i128 = step(pointer)?;
            let location = match pointer.location {
                Location::PointerTo(die, at) => {
                    Location::PointerTo(die, at.wrapping_add((by * size) as i64))
                }
                _ => Location::computed(&(self.whole_number(pointer)? + by * size).to_le_bytes()),
            };
            Ok(Some(Object {
                location,
                ..pointer.clone()
            }))
        };
        match (operator, is_pointer(left), is_pointer(right)) {
            (Binary::Add, true, false) => moved(left, self.index(right)?),
            (Binary::Add, false, true) => moved(right, self.index(left)?),
            (Binary::Subtract, true, false) => moved(left, -self.index(right)?),
            (Binary::Subtract, true, true) => {
                let bytes = wrap(
                    self.whole_number(left)? - self.whole_number(right)?,
                    64,
                    true,
                );
                Ok(Some(Object::integer(
                    Type::integer(8, true),
                    bytes / step(left)?,
                )))
            }
            _ => Ok(None),
        }
    }

    /// Strings are compared by content, unless both are C's and lie in the program.
    fn order_of_texts(&self, left: &Object, right: &Object) -> Result<Option<Ordering>> {
        let is_string = |object: &Object| match object.ty.kind() {
            Kind::Text(_) => true,
            Kind::Record(record) => record.container.is_some_and(|c| c.is_string()),
            Kind::Array(_) => matches!(object.location, Location::Computed(..)),
            _ => false,
        };
        if !is_string(left) && !is_string(right) {
            return Ok(None);
        }
        let (Some(mut a), Some(mut b)) = (self.letters(left)?, self.letters(right)?) else {
            return Ok(None);
        };
        if self.is_fortran() {
            let length = a.len().max(b.len());
            a.resize(length, b' ');
            b.resize(length, b' ');
        }
        Ok(Some(a.cmp(&b)))
    }

    /// What a string of any kind says.
    pub fn letters(&self, object: &Object) -> Result<Option<Vec<u8>>> {
        let mut letters = match object.ty.kind() {
            Kind::Text(_) => return self.bytes(object).map(Some),
            Kind::Array(array) if array.element.character_width() == Some(1) => {
                self.bytes(object)?
            }
            Kind::Pointer(to) if to.character_width() == Some(1) => {
                let address = self.whole_number(object)? as u64;
                self.memory(address, 1)?;
                self.readable(address, MAX_STRING_BYTES)
            }
            _ => {
                let string = self.contents(object)?.filter(|c| c.container.is_string());
                return string
                    .map(|string| self.bytes(&string.elements))
                    .transpose();
            }
        };
        letters.truncate(memchr::memchr(0, &letters).unwrap_or(letters.len()));
        Ok(Some(letters))
    }
}
