//! Operators on values, with the language's promotions.

use std::cmp::Ordering;

use whyhang_model::debug::EvalError;

use super::Evaluator;
use super::elementwise::Decay;
use crate::error::Result;
use crate::locations::Location;
use crate::objects::Object;
use crate::objects::scalar::Scalar;
use crate::syntax::{BinaryOp, UnaryOp};
use crate::types::containers::CollectionKind;
use crate::types::integers::wrap;
use crate::types::language::Language;
use crate::types::{BaseClass, Real, Type, TypeKind};

/// Of a C string in a comparison.
const MAX_STRING_BYTES: usize = 64 << 10;

fn promoted(ty: &Type) -> Type {
    match ty.class() {
        Some(BaseClass::Real(_) | BaseClass::Complex(_)) => common(ty, ty),
        _ if ty.size() < 4 => Type::integer(4, true),
        _ => Type::integer(ty.size(), ty.is_signed()),
    }
}

/// The type in which two numbers meet. Results claim no more digits than a `double` has.
pub fn common(left: &Type, right: &Type) -> Type {
    let real = |ty: &Type| match ty.class() {
        Some(BaseClass::Real(real) | BaseClass::Complex(real)) => {
            Some(real.clamp(Real::Single, Real::Double))
        }
        _ => None,
    };
    let is_complex = [left, right]
        .iter()
        .any(|ty| matches!(ty.class(), Some(BaseClass::Complex(_))));
    match real(left).max(real(right)) {
        Some(real) if is_complex => Type::complex(real),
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

/// None if `operator` is no comparison. NaNs have no order.
fn compare(operator: BinaryOp, order: Option<Ordering>) -> Option<bool> {
    Some(match operator {
        BinaryOp::Equal => order.is_some_and(Ordering::is_eq),
        BinaryOp::Unequal => !order.is_some_and(Ordering::is_eq),
        BinaryOp::Less => order.is_some_and(Ordering::is_lt),
        BinaryOp::Greater => order.is_some_and(Ordering::is_gt),
        BinaryOp::AtMost => order.is_some_and(Ordering::is_le),
        BinaryOp::AtLeast => order.is_some_and(Ordering::is_ge),
        _ => return None,
    })
}

fn integers(operator: BinaryOp, a: i128, b: i128) -> Result<i128> {
    let shift = u32::try_from(b).ok();
    Ok(match operator {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Subtract => a.wrapping_sub(b),
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::Divide | BinaryOp::Remainder if b == 0 => {
            return Err(EvalError::DivisionByZero);
        }
        BinaryOp::Divide => a.wrapping_div(b),
        BinaryOp::Remainder => a.wrapping_rem(b),
        BinaryOp::Power if b < 0 => i128::from(matches!(a, 1 | -1)) * a.wrapping_pow(b as u32 & 1),
        BinaryOp::Power => a.wrapping_pow(shift.unwrap_or(u32::MAX)),
        BinaryOp::ShiftLeft => shift.and_then(|by| a.checked_shl(by)).unwrap_or(0),
        BinaryOp::ShiftRight => shift.map_or(0, |by| a >> by.min(127)),
        BinaryOp::BitAnd => a & b,
        BinaryOp::BitOr => a | b,
        _ => a ^ b,
    })
}

fn reals(operator: BinaryOp, left: Scalar, right: Scalar) -> Result<Scalar> {
    let ((a, b), (c, d)) = (left.parts(), right.parts());
    let norm = c * c + d * d;
    Ok(match (operator, left) {
        (BinaryOp::Add, _) => Scalar::Complex(a + c, b + d),
        (BinaryOp::Subtract, _) => Scalar::Complex(a - c, b - d),
        (BinaryOp::Multiply, Scalar::Real(_)) => Scalar::Real(a * c),
        (BinaryOp::Divide, Scalar::Real(_)) => Scalar::Real(a / c),
        (BinaryOp::Power, Scalar::Real(_)) => Scalar::Real(a.powf(c)),
        (BinaryOp::Multiply, _) => Scalar::Complex(a * c - b * d, a * d + b * c),
        (BinaryOp::Divide, _) => Scalar::Complex((a * c + b * d) / norm, (b * c - a * d) / norm),
        _ => {
            return Err(EvalError::OperatorNeedsIntegers);
        }
    })
}

impl Evaluator<'_> {
    pub fn truth(&self, truth: bool) -> Object {
        let ty = match self.state.language {
            Language::C => Type::integer(4, true),
            Language::Cpp => Type::base("bool", BaseClass::Boolean, 1),
            Language::Fortran => Type::base("logical", BaseClass::Boolean, 4),
        };
        Object::integer(ty, truth.into())
    }

    pub fn is_true(&self, object: Object) -> Result<bool> {
        let object = self.objects.held_pointer(&object)?.unwrap_or(object);
        if let Some(optional) = self.objects.collection(&object)?
            && optional.kind == CollectionKind::Optional
        {
            return Ok(optional.length > 0);
        }
        match object.location {
            Location::PointerTo(..) => Ok(true),
            _ if self.stays_array(&object, Decay::AsInC) => Err(EvalError::ArrayAsCondition),
            _ => Ok(Scalar::of(&self.objects, &self.decayed(object)?)?.is_true()),
        }
    }

    /// In C, an array or a function stands for its address.
    pub fn decayed(&self, object: Object) -> Result<Object> {
        let pointee = match object.ty.kind() {
            TypeKind::Array(array) if !self.state.is_fortran() => &array.element,
            TypeKind::Function(_) => &object.ty,
            _ => return Ok(object),
        };
        let pointer = Object::integer(pointee.pointer(), object.location.address()?.into());
        Ok(Object {
            frame: object.frame,
            ..pointer
        })
    }

    pub fn unary(&self, operator: UnaryOp, operand: Object) -> Result<Object> {
        match (operator, operand.ty.kind()) {
            (UnaryOp::Not, _) => return Ok(self.truth(!self.is_true(operand)?)),
            (UnaryOp::Contents, TypeKind::Pointer(to)) if matches!(to.kind(), TypeKind::Void) => {
                return Err(EvalError::VoidPointer);
            }
            (UnaryOp::Contents, _) => return self.objects.pointee(&operand),
            (UnaryOp::Address, _) if operand.bits.is_some() => {
                return Err(EvalError::BitFieldHasNoAddress);
            }
            (UnaryOp::Address, _) => {
                let pointer =
                    Object::integer(operand.ty.pointer(), operand.location.address()?.into());
                return Ok(Object {
                    frame: operand.frame,
                    ..pointer
                });
            }
            _ => {}
        }
        let result = match (operator, Scalar::of(&self.objects, &operand)?) {
            (UnaryOp::Minus, Scalar::Integer(value)) => Scalar::Integer(value.wrapping_neg()),
            (UnaryOp::Minus, value) => Scalar::Complex(-value.parts().0, -value.parts().1),
            (UnaryOp::Complement, Scalar::Integer(value)) => Scalar::Integer(!value),
            (UnaryOp::Complement, _) => {
                return Err(EvalError::ComplementNeedsInteger);
            }
            (_, value) => value,
        };
        Ok(result.to(&promoted(&operand.ty)))
    }

    pub fn binary(&self, operator: BinaryOp, left: Object, right: Object) -> Result<Object> {
        if compare(operator, None).is_some()
            && let Some(order) = self.order_of_texts(&left, &right)?
        {
            return Ok(self.truth(compare(operator, Some(order)) == Some(true)));
        }
        let plain =
            |object: Object| self.decayed(self.objects.held_pointer(&object)?.unwrap_or(object));
        let (left, right) = (plain(left)?, plain(right)?);
        if let Some(result) = self.with_pointers(operator, &left, &right)? {
            return Ok(result);
        }
        let (a, b) = (
            Scalar::of(&self.objects, &left)?,
            Scalar::of(&self.objects, &right)?,
        );
        let is_shift = matches!(operator, BinaryOp::ShiftLeft | BinaryOp::ShiftRight);
        let ty = common(&left.ty, if is_shift { &left.ty } else { &right.ty });
        let converted = |value: Scalar| Scalar::of(&self.objects, &value.to(&ty));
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
        operator: BinaryOp,
        left: &Object,
        right: &Object,
    ) -> Result<Option<Object>> {
        let is_pointer = |object: &Object| matches!(object.ty.kind(), TypeKind::Pointer(_));
        let step = |pointer: &Object| {
            Ok(i128::from(
                self.objects.pointee(pointer)?.ty.size().max(1) as i64
            ))
        };
        let moved = |pointer: &Object, by: i128| {
            let size: i128 = step(pointer)?;
            let location = match pointer.location {
                Location::PointerTo(die, at) => {
                    Location::PointerTo(die, at.wrapping_add((by * size) as i64))
                }
                _ => Location::computed(
                    &(self.objects.whole_number(pointer)? + by * size).to_le_bytes(),
                ),
            };
            Ok(Some(Object {
                location,
                ..pointer.clone()
            }))
        };
        match (operator, is_pointer(left), is_pointer(right)) {
            (BinaryOp::Add, true, false) => moved(left, self.objects.index(right)?),
            (BinaryOp::Add, false, true) => moved(right, self.objects.index(left)?),
            (BinaryOp::Subtract, true, false) => moved(left, -self.objects.index(right)?),
            (BinaryOp::Subtract, true, true) => {
                let bytes = wrap(
                    self.objects.whole_number(left)? - self.objects.whole_number(right)?,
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
            TypeKind::Text(_) => true,
            TypeKind::Record(record) => record.container.is_some_and(|c| c.is_string()),
            TypeKind::Array(_) => matches!(object.location, Location::Computed(..)),
            _ => false,
        };
        if !is_string(left) && !is_string(right) {
            return Ok(None);
        }
        let (Some(mut a), Some(mut b)) = (self.letters(left)?, self.letters(right)?) else {
            return Ok(None);
        };
        if self.state.is_fortran() {
            let length = a.len().max(b.len());
            a.resize(length, b' ');
            b.resize(length, b' ');
        }
        Ok(Some(a.cmp(&b)))
    }

    /// What a string of any kind says.
    pub fn letters(&self, object: &Object) -> Result<Option<Vec<u8>>> {
        let mut letters = match object.ty.kind() {
            TypeKind::Text(_) => return self.objects.bytes(object).map(Some),
            TypeKind::Array(array) if array.element.character_width() == Some(1) => {
                self.objects.bytes(object)?
            }
            TypeKind::Pointer(to) if to.character_width() == Some(1) => {
                let address = self.objects.whole_number(object)? as u64;
                self.state.memory(address, 1)?;
                self.state.readable(address, MAX_STRING_BYTES)
            }
            _ => {
                let string = self
                    .objects
                    .contents(object)?
                    .filter(|c| c.container.is_string());
                return string
                    .map(|string| self.objects.bytes(&string.elements))
                    .transpose();
            }
        };
        letters.truncate(memchr::memchr(0, &letters).unwrap_or(letters.len()));
        Ok(Some(letters))
    }
}
