//! The expressions that are evaluated at each hit: a condition, and the values of a message.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_eval::Expression;
use whyhang_model::Value;
use whyhang_model::debug::EvalError;

use crate::frames::Frames;
use crate::source::ResolvedLocation;

pub struct HitExpression {
    pub text: String,
    parsed: Expression,
}

impl HitExpression {
    /// Its names have to be known at one of the `locations`, if there are any.
    pub fn new(
        text: &str,
        locations: &[ResolvedLocation],
        space: &AddressSpace,
    ) -> Result<Self, EvalError> {
        let (text, parsed) = (text.to_owned(), Expression::parse(text)?);
        let checks = (locations.iter()).map(|it| parsed.check_names(space, &it.place));
        checks.reduce(Result::or).unwrap_or(Ok(()))?;
        Ok(Self { text, parsed })
    }

    pub fn holds(&self, frames: &Frames, number: usize) -> Result<bool, EvalError> {
        frames.evaluate(number, |context| self.parsed.holds(context))
    }

    pub fn value(&self, frames: &Frames, number: usize) -> Result<Value, EvalError> {
        frames.evaluate(number, |context| self.parsed.value(context))
    }
}
