//! The methods of standard containers, which are worked out without calling them.

use whyhang_model::debug::EvalError;

use super::Evaluator;
use crate::error::Result;
use crate::objects::Object;
use crate::types::Type;

impl Evaluator<'_> {
    /// The methods that need no call into the program.
    pub fn method(&self, whole: &Object, name: &str, arguments: &[i128]) -> Result<Object> {
        if let (Some(pointer), "get", []) = (self.objects.held_pointer(whole)?, name, arguments) {
            return Ok(pointer);
        }
        let Some(contents) = self.objects.contents(whole)? else {
            return Err(EvalError::FunctionCall);
        };
        let size = |count: u64| Ok(Object::integer(Type::integer(8, false), count.into()));
        match (name, arguments) {
            ("size" | "length", []) => size(contents.length),
            ("capacity", []) => size(contents.capacity),
            ("empty", []) => Ok(self.truth(contents.length == 0)),
            ("front", []) => self.objects.item(&contents, 0),
            ("back", []) => self
                .objects
                .item(&contents, i128::from(contents.length.max(1)) - 1),
            ("at", &[index]) => self.objects.item(&contents, index),
            ("data" | "c_str", []) => self.decayed(contents.elements),
            _ => Err(EvalError::FunctionCall),
        }
    }
}
