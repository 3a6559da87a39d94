//! The result of evaluating, and its most common errors.

use whyhang_model::debug::{Absence, EvalError};

pub type Result<T> = std::result::Result<T, EvalError>;

pub const OPTIMIZED_OUT: EvalError = EvalError::Absent(Absence::OptimizedOut);
pub const UNKNOWN_LENGTH: EvalError = EvalError::Absent(Absence::UnknownLength);
pub const IN_WIDE_REGISTER: EvalError = EvalError::Absent(Absence::InWideRegister);
pub const UNSUPPORTED: EvalError = EvalError::UnsupportedDebugInfo;
