//! What a name means in a frame, and the variables that a frame has.

use whyhang_model::debug::{EvalError, PythonError};

use super::data::{Datum, Heap, MAX_ITEMS, Result, readable};
use crate::attributes::IS_TYPE;
use crate::threads::RawFrame;

/// In `co_flags`: the code is a function's, and it has `*args` and `**keywords`.
const IS_FUNCTION: i32 = 1;
const STARRED: i32 = 4 | 8;

struct Signature {
    is_function: bool,
    arguments: usize,
}

impl Heap<'_> {
    fn signature(&self, frame: &RawFrame) -> Option<Signature> {
        let (objects, layout) = (self.objects(), self.objects().layout);
        let (flags, counts) = match layout.minor {
            ..11 => (layout.header + 20, layout.header),
            _ => (layout.header + 32, layout.code.stack_size.checked_sub(12)?),
        };
        let [flags, positional, by_keyword] =
            [flags, counts, counts + 8].map(|at| objects.int(frame.code.address, at));
        let named = usize::try_from(positional?.checked_add(by_keyword?)?).ok()?;
        Some(Signature {
            is_function: flags? & IS_FUNCTION != 0,
            arguments: named + (flags? & STARRED).count_ones() as usize,
        })
    }

    /// The dictionaries in which names are looked up, the innermost first.
    fn namespaces(&self, frame: &RawFrame) -> Vec<u64> {
        let (objects, layout) = (self.objects(), self.objects().layout);
        let own = layout.frame.globals + if layout.minor < 11 { 8 } else { 16 };
        let own = Some(own).filter(|_| self.signature(frame).is_some_and(|it| !it.is_function));
        let offsets = own.into_iter().chain([layout.frame.globals]);
        offsets
            .filter_map(|at| objects.pointer(frame.address, at))
            .collect()
    }

    pub fn variable(&self, frame: &RawFrame, name: &str) -> Result<Datum> {
        let objects = self.objects();
        let slots = readable(objects.slots(frame), frame.address)?;
        if let Some(slot) = slots.iter().rfind(|it| objects.is_text(it.name, name)) {
            match readable(objects.content(frame, slot), frame.address)? {
                0 if slot.is_hidden() => {}
                0 => return Err(EvalError::Python(PythonError::Unassigned(name.to_owned()))),
                object => return Ok(Datum::Object(object)),
            }
        }
        let found = self
            .namespaces(frame)
            .into_iter()
            .find_map(|it| objects.lookup(it, name));
        found
            .map(Datum::Object)
            .ok_or_else(|| EvalError::Python(PythonError::UnknownName(name.to_owned())))
    }

    /// The arguments and the other variables that have values. Outside a function, modules,
    /// functions, classes and Python's own names are left out.
    pub fn variables(&self, frame: &RawFrame) -> Result<[Vec<(String, Datum)>; 2]> {
        let objects = self.objects();
        let signature = readable(self.signature(frame), frame.code.address)?;
        let slots = readable(objects.slots(frame), frame.address)?;
        let [mut arguments, mut others] = [Vec::new(), Vec::new()];
        for (index, slot) in slots.iter().enumerate() {
            let is_repeat = slots[..index].iter().any(|it| it.name == slot.name);
            let last = slots
                .iter()
                .rfind(|it| it.name == slot.name)
                .unwrap_or(slot);
            // A comprehension has an argument that is called `.0`.
            let name = objects
                .text(slot.name)
                .filter(|it| !is_repeat && !it.starts_with('.'));
            let object = objects.content(frame, last).filter(|&it| it != 0);
            let list = if index < signature.arguments {
                &mut arguments
            } else {
                &mut others
            };
            list.extend(name.zip(object.map(Datum::Object)));
        }
        if !signature.is_function {
            let own = self.namespaces(frame).first().map(|&it| self.named(it));
            let data = own
                .into_iter()
                .flatten()
                .filter(|(_, object)| self.is_data(*object));
            others.extend(data.map(|(name, object)| (name, Datum::Object(object))));
        }
        Ok([arguments, others])
    }

    /// All that can be typed in the frame.
    pub fn names(&self, frame: &RawFrame) -> Result<Vec<String>> {
        let own = self.variables(frame)?.into_iter().flatten().map(|it| it.0);
        let outer = self
            .namespaces(frame)
            .into_iter()
            .flat_map(|it| self.named(it));
        Ok(own.chain(outer.map(|it| it.0)).collect())
    }

    fn named(&self, dictionary: u64) -> Vec<(String, u64)> {
        let objects = self.objects();
        let table = objects
            .table_of(dictionary)
            .filter(|_| objects.type_of(dictionary) == Some(objects.interpreter.dict_type));
        let pairs = table
            .and_then(|it| objects.pairs(it, MAX_ITEMS))
            .unwrap_or_default();
        let named = pairs
            .into_iter()
            .filter_map(|(key, value)| Some((objects.text(key)?, value)));
        named.filter(|(name, _)| !name.starts_with("__")).collect()
    }

    pub fn is_class(&self, object: u64) -> bool {
        let flags = self
            .objects()
            .type_of(object)
            .and_then(|it| self.objects().flags(it));
        flags.is_some_and(|it| it & IS_TYPE != 0)
    }

    pub fn is_data(&self, object: u64) -> bool {
        let is_code =
            |class: String| class == "module" || class == "ufunc" || class.contains("unction");
        !self.is_class(object) && !self.class_name(object).is_some_and(is_code)
    }
}
