//! The methods of standard containers, which are worked out without calling them.

use whyhang_model::debug::EvalError;

use super::Evaluator;
use crate::error::Result;
use crate::objects::Object;
use crate::objects::collections::{Collection, Entry};
use crate::syntax::BinaryOp;
use crate::types::Type;
use crate::types::containers::CollectionKind;

fn size(count: u64) -> Result<Object> {
    Ok(Object::integer(Type::integer(8, false), count.into()))
}

impl Evaluator<'_> {
    /// The methods that need no call into the program.
    pub fn method(&self, whole: &Object, name: &str, arguments: &[Object]) -> Result<Object> {
        if let Some(pointer) = self.objects.held_pointer(whole)? {
            return match (name, arguments) {
                ("get", []) => Ok(pointer),
                _ => (self.state)
                    .nested(|| self.method(&self.objects.pointee(&pointer)?, name, arguments)),
            };
        } else if let Some(collection) = self.objects.collection(whole)? {
            return self.of_collection(&collection, name, arguments);
        } else if let Some(wrapped) = self.objects.adapted(whole) {
            return (self.state).nested(|| self.method(&wrapped, name, arguments));
        }
        let Some(contents) = self.objects.contents(whole)? else {
            return Err(EvalError::FunctionCall);
        };
        match (name, arguments) {
            ("size" | "length", []) => size(contents.length),
            ("capacity", []) => size(contents.capacity),
            ("empty", []) => Ok(self.truth(contents.length == 0)),
            ("front", []) => self.objects.item(&contents, 0),
            ("back", []) => self
                .objects
                .item(&contents, i128::from(contents.length.max(1)) - 1),
            ("at", [index]) => self.objects.item(&contents, self.objects.index(index)?),
            ("data" | "c_str", []) => self.decayed(contents.elements),
            _ => Err(EvalError::FunctionCall),
        }
    }

    /// `at` is also what brackets mean.
    pub(super) fn of_collection(
        &self,
        all: &Collection,
        name: &str,
        arguments: &[Object],
    ) -> Result<Object> {
        let nth = |index| Ok(self.objects.nth_entry(all, index)?.value);
        match (name, arguments, all.kind == CollectionKind::Optional) {
            ("has_value", [], true) => Ok(self.truth(all.length > 0)),
            ("value", [], true) => nth(0),
            (.., true) => Err(EvalError::FunctionCall),
            ("size", [], _) => size(all.length),
            ("empty", [], _) => Ok(self.truth(all.length == 0)),
            ("front", [], _) => nth(0),
            ("back", [], _) => nth(i128::from(all.length.max(1)) - 1),
            ("at", [key], _) if all.has_keys() => {
                let found = self.matching(all, key).next();
                Ok(found.unwrap_or(Err(EvalError::NoSuchKey))?.value)
            }
            ("at" | "nth", [index], _) => nth(self.objects.index(index)?),
            ("count", [key], _) => {
                size((self.matching(all, key)).try_fold(0, |count, it| it.map(|_| count + 1))?)
            }
            ("contains", [key], _) => {
                Ok(self.truth(self.matching(all, key).next().transpose()?.is_some()))
            }
            _ => Err(EvalError::FunctionCall),
        }
    }

    /// The container's own comparison would be a call, so all keys are compared with `==`.
    fn matching<'b>(
        &'b self,
        all: &'b Collection,
        key: &'b Object,
    ) -> impl Iterator<Item = Result<Entry>> + 'b {
        let tested = self.objects.entries(all).map(move |entry| {
            let entry = entry?;
            let own = entry.key.as_ref().unwrap_or(&entry.value).clone();
            let is_it = self.is_true(self.binary(BinaryOp::Equal, own, key.clone())?)?;
            Ok(is_it.then_some(entry))
        });
        tested.filter_map(Result::transpose)
    }
}
