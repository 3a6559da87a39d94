//! What can be done to each element, and the types that result.

use std::cmp::Ordering;

use whyhang_model::debug::EvalError;

use crate::block::{Block, Element, Result, map};
use crate::floats::Real;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Negate,
    Not,
    Abs,
    Sqrt,
    Exp,
    Log,
    Log10,
    Floor,
    Ceil,
    IsNan,
    IsInfinite,
    IsFinite,
    RealPart,
    ImaginaryPart,
    Convert(Element),
}

/// As in C: the quotient of integers is an integer, rounded towards zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    Equal,
    Unequal,
    Less,
    Greater,
    AtMost,
    AtLeast,
    And,
    Or,
    Xor,
}

/// The type in which two numbers meet. Results claim no more digits than a `double` has.
fn common(left: Element, right: Element) -> Element {
    let real = |element| match element {
        Element::Real(real) | Element::Complex(real) => {
            Some(real.clamp(Real::Single, Real::Double))
        }
        _ => None,
    };
    let promoted = |element| match element {
        Element::Signed(size @ 4..) => (size, false),
        Element::Unsigned(size @ 4..) => (size, true),
        _ => (4, false),
    };
    let is_complex = |element| matches!(element, Element::Complex(_));
    match (
        real(left).max(real(right)),
        promoted(left).max(promoted(right)),
    ) {
        (Some(real), _) if is_complex(left) || is_complex(right) => Element::Complex(real),
        (Some(real), _) => Element::Real(real),
        (_, (size, true)) => Element::Unsigned(size),
        (_, (size, false)) => Element::Signed(size),
    }
}

impl Function {
    pub(crate) fn result(self, operand: Element) -> Result<Element> {
        Ok(match (self, common(operand, operand)) {
            (Self::Convert(element), _) => element,
            (Self::Not | Self::IsNan | Self::IsInfinite | Self::IsFinite, _) => Element::TRUTH,
            (Self::Negate, own) => own,
            (Self::Abs | Self::RealPart | Self::ImaginaryPart, Element::Complex(real)) => {
                Element::Real(real)
            }
            (_, Element::Complex(_)) => return Err(EvalError::ComplexHasNoOrder),
            (Self::Abs, own) | (_, own @ Element::Real(_)) => own,
            _ => Element::DOUBLE,
        })
    }

    pub(crate) fn apply(self, operand: Block, result: Element) -> Block {
        let test = |operand: Block, test: fn(f64) -> bool| map(&operand.measures(), test);
        let real = |operand: Block, function: fn(f64) -> f64| {
            Block::Reals(map(&operand.reals(), function))
        };
        let block = match (self, operand) {
            (Self::Convert(_) | Self::RealPart, all) => all,
            (Self::Not, all) => Block::Truths(map(&all.truths(), |it| !it)),
            (Self::IsNan, all) => Block::Truths(test(all, f64::is_nan)),
            (Self::IsInfinite, all) => Block::Truths(test(all, f64::is_infinite)),
            (Self::IsFinite, all) => Block::Truths(test(all, f64::is_finite)),
            (Self::Negate, Block::Integers(all)) => Block::Integers(map(&all, i128::wrapping_neg)),
            (Self::Negate, Block::Complexes(all)) => {
                Block::Complexes(map(&all, |(re, im)| (-re, -im)))
            }
            (Self::Negate, all) => real(all, |it| -it),
            (Self::Abs, Block::Integers(all)) => Block::Integers(map(&all, i128::wrapping_abs)),
            (Self::Abs, all) => Block::Reals(map(&all.measures(), f64::abs)),
            (Self::ImaginaryPart, all) => Block::Reals(map(&all.complexes(), |it| it.1)),
            (Self::Sqrt, all) => real(all, f64::sqrt),
            (Self::Exp, all) => real(all, f64::exp),
            (Self::Log, all) => real(all, f64::ln),
            (Self::Log10, all) => real(all, f64::log10),
            (Self::Floor, all) => real(all, f64::floor),
            (Self::Ceil, all) => real(all, f64::ceil),
        };
        block.converted(result)
    }
}

fn zip<T: Copy, U>(left: &[T], right: &[T], function: impl Fn(T, T) -> U) -> Vec<U> {
    let pairs = left.iter().zip(right);
    pairs.map(|(&a, &b)| function(a, b)).collect()
}

impl Operator {
    /// The type to which both operands are converted, and that of the result.
    pub(crate) fn types(self, left: Element, right: Element) -> Result<(Element, Element)> {
        use Operator::*;
        let common = common(left, right);
        let are_truths = matches!((left, right), (Element::Boolean(_), Element::Boolean(_)));
        Ok(match (self, common) {
            (And | Or | Xor, _) => (Element::TRUTH, Element::TRUTH),
            (BitAnd | BitOr | BitXor, _) if are_truths => (common, Element::TRUTH),
            (BitAnd | BitOr | BitXor, Element::Real(_) | Element::Complex(_))
            | (Remainder | Power, Element::Complex(_)) => {
                return Err(EvalError::OperatorNeedsIntegers);
            }
            (Less | Greater | AtMost | AtLeast | Min | Max, Element::Complex(_)) => {
                return Err(EvalError::ComplexHasNoOrder);
            }
            (Equal | Unequal | Less | Greater | AtMost | AtLeast, _) => (common, Element::TRUTH),
            _ => (common, common),
        })
    }

    /// None if it is no comparison.
    fn compare<T: Copy + PartialOrd>(self, a: &[T], b: &[T]) -> Option<Block> {
        Some(Block::Truths(match self {
            Self::Equal => zip(a, b, |a, b| a == b),
            Self::Unequal => zip(a, b, |a, b| a != b),
            Self::Less => zip(a, b, |a, b| a < b),
            Self::Greater => zip(a, b, |a, b| a > b),
            Self::AtMost => zip(a, b, |a, b| a <= b),
            Self::AtLeast => zip(a, b, |a, b| a >= b),
            _ => return None,
        }))
    }

    /// Both blocks have been converted to the same type.
    pub(crate) fn apply(self, left: Block, right: Block) -> Result<Block> {
        Ok(match left {
            Block::Truths(a) => Block::Truths(zip(&a, &right.truths(), |a, b| match self {
                Self::And => a & b,
                Self::Or => a | b,
                _ => a ^ b,
            })),
            Block::Integers(a) => {
                let b = right.integers();
                if matches!(self, Self::Divide | Self::Remainder) && b.contains(&0) {
                    return Err(EvalError::DivisionByZero);
                }
                let compute = || Block::Integers(zip(&a, &b, |a, b| self.integer(a, b)));
                self.compare(&a, &b).unwrap_or_else(compute)
            }
            Block::Reals(a) => {
                let b = right.reals();
                let compute = || Block::Reals(zip(&a, &b, |a, b| self.real(a, b)));
                self.compare(&a, &b).unwrap_or_else(compute)
            }
            Block::Complexes(a) => {
                let b = right.complexes();
                let compute = || Block::Complexes(zip(&a, &b, |a, b| self.complex(a, b)));
                self.compare(&a, &b).unwrap_or_else(compute)
            }
        })
    }

    fn integer(self, a: i128, b: i128) -> i128 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide => a.wrapping_div(b),
            Self::Remainder => a.wrapping_rem(b),
            Self::Power => match b.cmp(&0) {
                Ordering::Less => i128::from(matches!(a, 1 | -1)) * a.wrapping_pow(b as u32 & 1),
                _ => a.wrapping_pow(b.try_into().unwrap_or(u32::MAX)),
            },
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            _ => a ^ b,
        }
    }

    fn real(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
            Self::Power if b == 2.0 => a * a,
            Self::Power => a.powf(b),
            Self::Min => a.min(b),
            _ => a.max(b),
        }
    }

    fn complex(self, (a, b): (f64, f64), (c, d): (f64, f64)) -> (f64, f64) {
        let norm = c * c + d * d;
        match self {
            Self::Add => (a + c, b + d),
            Self::Subtract => (a - c, b - d),
            Self::Multiply => (a * c - b * d, a * d + b * c),
            _ => ((a * c + b * d) / norm, (b * c - a * d) / norm),
        }
    }
}
