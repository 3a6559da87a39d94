//! The value of an expression in one rank.

use serde::{Deserialize, Serialize};

use crate::debug::EvalError;
use crate::debug::array::{ArraySummary, Occurrences};

/// Ranks whose values are equal are shown as one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value {
    /// As gdb would print it.
    pub text: String,
    /// The parts that could not be shown, each with the offset in `text` where it belongs.
    pub errors: Vec<(usize, EvalError)>,
    /// The arrays that are too large to show, each with its offset in `text`.
    pub summaries: Vec<(usize, ArraySummary)>,
    /// Set for a scalar that can be ranked among others.
    pub number: Option<Number>,
    /// It is a NaN, or has one somewhere inside.
    pub has_nan: bool,
    /// Those inside it, each place as an expression such as `g%kappa(17,15)`.
    pub nans: Occurrences<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Number {
    Integer(i128),
    /// The bits of an `f64`.
    Float(u64),
}
