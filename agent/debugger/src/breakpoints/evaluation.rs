//! The expressions that are evaluated at each hit: a condition, and the values of a message.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_eval::Expression;
use whyhang_model::Value;
use whyhang_model::debug::EvalError;
use whyhang_python::debugging::ScriptExpression;

use crate::frames::Frames;
use crate::source::ResolvedLocation;

pub struct HitExpression {
    pub text: String,
    /// The frame says which is meant.
    native: Result<Expression, EvalError>,
    script: Result<ScriptExpression, EvalError>,
}

impl HitExpression {
    /// Its names have to be known at one of the `locations`, if there are any.
    pub fn new(
        text: &str,
        locations: &[ResolvedLocation],
        space: &AddressSpace,
    ) -> Result<Self, EvalError> {
        let parsed = Expression::parse(text)?;
        let checks = (locations.iter()).map(|it| parsed.check_names(space, &it.place));
        checks.reduce(Result::or).unwrap_or(Ok(()))?;
        Self::in_any_language(text)
    }

    /// Python's names are known only once their frame runs.
    pub fn in_any_language(text: &str) -> Result<Self, EvalError> {
        match (Expression::parse(text), ScriptExpression::parse(text)) {
            (Err(_), Err(error)) => Err(error),
            (native, script) => Ok(Self {
                text: text.to_owned(),
                native,
                script,
            }),
        }
    }

    pub fn holds(&self, frames: &Frames, number: usize) -> Result<bool, EvalError> {
        match frames.scope(number) {
            Some(scope) => scope.holds(parsed(&self.script)?),
            None => frames.evaluate(number, |context| parsed(&self.native)?.holds(context)),
        }
    }

    pub fn value(&self, frames: &Frames, number: usize) -> Result<Value, EvalError> {
        match frames.scope(number) {
            Some(scope) => scope.value(parsed(&self.script)?),
            None => frames.evaluate(number, |context| parsed(&self.native)?.value(context)),
        }
    }
}

fn parsed<T>(result: &Result<T, EvalError>) -> Result<&T, EvalError> {
    result.as_ref().map_err(Clone::clone)
}
