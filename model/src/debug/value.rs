//! The value of an expression in one rank.

use serde::{Deserialize, Serialize};

use crate::debug::EvalError;

/// Ranks whose values are equal are shown as one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value {
    /// As gdb would print it.
    pub text: String,
    /// The parts that could not be shown, each with the offset in `text` where it belongs.
    pub errors: Vec<(usize, EvalError)>,
    /// Set for a scalar that can be ranked among others.
    pub number: Option<Number>,
    /// It is a NaN, or has one somewhere inside.
    pub has_nan: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Number {
    Integer(i128),
    /// The bits of an `f64`.
    Float(u64),
}
