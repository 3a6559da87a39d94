//! Functions that are worked out here, so that nothing runs in the program.

use whyhang_model::debug::{Absence, EvalError};

use super::Evaluator;
use super::arithmetic::common;
use super::elementwise::REDUCTIONS;
use crate::error::{Result, UNKNOWN_LENGTH};
use crate::locations::Location;
use crate::objects::Object;
use crate::objects::scalar::Scalar;
use crate::syntax::{BinaryOp, UnaryOp};
use crate::types::{Array, BaseClass, Real, Type, TypeKind};

const NAMES: [&str; 36] = [
    "abs",
    "fabs",
    "sqrt",
    "exp",
    "log",
    "log10",
    "floor",
    "ceil",
    "ceiling",
    "isnan",
    "ieee_is_nan",
    "isinf",
    "isfinite",
    "ieee_is_finite",
    "mod",
    "min",
    "max",
    "int",
    "real",
    "dble",
    "aimag",
    "cmplx",
    "kind",
    "sizeof",
    "loc",
    "len",
    "len_trim",
    "trim",
    "size",
    "shape",
    "lbound",
    "ubound",
    "rank",
    "allocated",
    "associated",
    "present",
];

#[derive(Clone, Copy)]
pub struct Intrinsic(&'static str);

impl Intrinsic {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix("std::").unwrap_or(name);
        NAMES
            .into_iter()
            .chain(REDUCTIONS)
            .find(|own| own.eq_ignore_ascii_case(name))
            .map(Self)
    }
}

fn long(value: impl Into<i128>) -> Result<Object> {
    Ok(Object::integer(Type::integer(8, true), value.into()))
}

fn misused<T>(name: &str) -> Result<T> {
    Err(EvalError::IntrinsicArguments(name.to_owned()))
}

impl Evaluator<'_> {
    pub fn apply(&self, Intrinsic(name): Intrinsic, arguments: &[Object]) -> Result<Object> {
        if REDUCTIONS.contains(&name) {
            return self.reduction(name, arguments);
        } else if let Some(result) = self.of_elements(name, arguments)? {
            return Ok(result);
        }
        match (name, arguments) {
            ("size" | "len", [only]) if matches!(only.ty.kind(), TypeKind::Record(_)) => {
                self.method(only, "size", &[]).or_else(|error| match error {
                    EvalError::FunctionCall => misused(name),
                    _ => Err(error),
                })
            }
            ("allocated" | "associated" | "present", [only]) => match only.present() {
                Err(EvalError::Absent(
                    Absence::NotAllocated | Absence::NotAssociated | Absence::NotPresent,
                )) => Ok(self.truth(false)),
                present => present.map(|()| self.truth(true)),
            },
            ("size" | "shape" | "lbound" | "ubound" | "rank", [array, rest @ ..])
                if rest.len() <= 1 =>
            {
                self.inquire(name, array, rest.first())
            }
            ("kind", [only]) => {
                let element = only
                    .ty
                    .dimensions()
                    .last()
                    .map_or(&only.ty, |array| &array.element);
                long(match element.kind() {
                    TypeKind::Base {
                        class: BaseClass::Complex(real),
                        ..
                    } => real.size(),
                    TypeKind::Text(_) => 1,
                    _ => element.size(),
                })
            }
            ("sizeof" | "len", [only]) => only.present().and_then(|()| long(only.ty.size())),
            ("loc", [only]) => self.unary(UnaryOp::Address, only.clone()),
            ("trim" | "len_trim", [only]) => {
                let letters = self.letters(only)?.map_or_else(|| misused(name), Ok)?;
                let length = letters.trim_ascii_end().len() as u64;
                match name {
                    "trim" => Ok(Object::new(
                        TypeKind::Text(length).into(),
                        Location::computed(&letters),
                    )),
                    _ => long(length),
                }
            }
            ("min" | "max", [first, rest @ ..]) if !rest.is_empty() => {
                let beats = if name == "min" {
                    BinaryOp::Less
                } else {
                    BinaryOp::Greater
                };
                rest.iter().try_fold(first.clone(), |best, next| {
                    let wins = self.is_true(self.binary(beats, next.clone(), best.clone())?)?;
                    Ok(if wins { next.clone() } else { best })
                })
            }
            ("mod" | "cmplx", [left, right]) => {
                let ty = common(&left.ty, &right.ty);
                match (
                    name,
                    Scalar::of(&self.objects, left)?,
                    Scalar::of(&self.objects, right)?,
                ) {
                    ("cmplx", a, b) => {
                        Ok(Scalar::Complex(a.parts().0, b.parts().0)
                            .to(&Type::complex(Real::Double)))
                    }
                    (_, Scalar::Integer(_), Scalar::Integer(_)) => {
                        self.binary(BinaryOp::Remainder, left.clone(), right.clone())
                    }
                    (_, a, b) => Ok(Scalar::Real(a.parts().0 % b.parts().0).to(&ty)),
                }
            }
            (_, [only]) => self.of_number(name, only),
            _ => misused(name),
        }
    }

    fn of_number(&self, name: &str, number: &Object) -> Result<Object> {
        let value = Scalar::of(&self.objects, number)?;
        let (re, im) = value.parts();
        let real = |result| {
            let is_single = number.ty.size()
                == if let Scalar::Complex(..) = value {
                    8
                } else {
                    4
                };
            let is_single = is_single && !matches!(value, Scalar::Integer(_));
            Ok(Scalar::Real(result).to(&Type::real(if is_single {
                Real::Single
            } else {
                Real::Double
            })))
        };
        match (name, value) {
            ("abs", Scalar::Integer(value)) => long(value.wrapping_abs()),
            ("int", _) => Ok(value.to(&Type::integer(8, true))),
            ("abs" | "fabs", _) => real(re.hypot(im)),
            ("real", _) => real(re),
            ("aimag", _) => real(im),
            ("dble", _) => Ok(Scalar::Real(re).to(&Type::real(Real::Double))),
            ("isnan" | "ieee_is_nan", _) => Ok(self.truth(re.is_nan() || im.is_nan())),
            ("isinf", _) => Ok(self.truth(re.is_infinite() || im.is_infinite())),
            ("isfinite" | "ieee_is_finite", _) => Ok(self.truth(re.is_finite() && im.is_finite())),
            (_, Scalar::Complex(..)) => misused(name),
            ("sqrt", _) => real(re.sqrt()),
            ("floor", _) => real(re.floor()),
            ("ceil" | "ceiling", _) => real(re.ceil()),
            _ => misused(name),
        }
    }

    /// The size or the bounds of an array, in all dimensions or in one.
    fn inquire(&self, name: &str, array: &Object, dimension: Option<&Object>) -> Result<Object> {
        array.present()?;
        let mut dimensions = Vec::from_iter(array.ty.dimensions());
        dimensions.reverse();
        if name == "rank" {
            return long(dimensions.len() as u64);
        } else if dimensions.is_empty() {
            return misused(name);
        }
        let of = |array: &Array| {
            let answer = match name {
                "lbound" => Some(array.lower.into()),
                "ubound" => array.upper(),
                _ => array.count.map(i128::from),
            };
            answer.ok_or(UNKNOWN_LENGTH)
        };
        if let Some(dimension) = dimension {
            let chosen = dimensions.get((self.objects.index(dimension)? - 1) as usize);
            let wrong = || {
                Err(EvalError::NoSuchDimension {
                    dimensions: dimensions.len(),
                })
            };
            return chosen.map_or_else(wrong, |array| long(of(array)?));
        }
        let all = dimensions.into_iter().map(of).collect::<Result<Vec<_>>>()?;
        if name == "size" {
            return long(all.into_iter().fold(1, i128::wrapping_mul));
        }
        let bytes = Vec::from_iter(all.iter().flat_map(|&value| (value as i64).to_le_bytes()));
        Ok(Object::new(
            Type::integer(8, true).array(1, all.len() as u64),
            Location::computed(&bytes),
        ))
    }
}
