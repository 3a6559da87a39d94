//! The values of variables and conditions in a thread's frames. No code of the rank's is run.

use whyhang_model::{Reading, VariableRole};
use whyhang_target::memory::Memory;

use super::branches::WantedVariable;
use super::objects::{ObjectReader, untagged};
use super::operators;
use super::scalars::{ScalarReader, position};
use super::source::expression::{Expression, Usage};
use super::threads::RawFrame;

/// In `co_localspluskinds`: a comprehension's variable, and one that is kept in a cell.
const HIDDEN: u8 = 0x10;
const IN_CELL: u8 = 0xc0;

#[derive(Clone, Copy)]
enum Value {
    Object(u64),
    /// Or the reason for which there is none.
    Read(Reading),
    /// Of this array.
    Shape(u64),
}

/// The place of one variable in a frame.
pub struct Slot {
    pub name: u64,
    kind: u8,
    index: u64,
}

pub struct Evaluator<'a, M> {
    reader: &'a ScalarReader<'a, M>,
    wanted: &'a WantedVariable,
    /// None if the variable's function has returned.
    frame: Option<&'a RawFrame>,
    globals: Option<u64>,
}

impl<'a, M: Memory> Evaluator<'a, M> {
    /// `frames` are a thread's, innermost first.
    pub fn new(
        reader: &'a ScalarReader<'a, M>,
        frames: &'a [RawFrame],
        wanted: &'a WantedVariable,
    ) -> Self {
        let (objects, variable) = (&reader.objects, &wanted.variable);
        let is_in_file = |it: &&RawFrame| objects.is_text(it.code.path, &variable.line.path);
        let frame = frames.iter().filter(is_in_file).find(|frame| {
            // Names are qualified only from 3.11 on, so the first line tells methods apart.
            let own_name = |name: &str| name.rsplit('.').next().map(str::to_owned);
            wanted.first_lines.contains(&(frame.code.first_line as u32))
                && objects.text(frame.code.name).and_then(|it| own_name(&it))
                    == variable.function.as_deref().and_then(own_name)
        });
        let in_file = frame.or_else(|| frames.iter().find(is_in_file));
        Self {
            reader,
            wanted,
            frame,
            globals: in_file.and_then(|it| objects.word(it.address, objects.layout.frame.globals)),
        }
    }

    /// None for what is not worth showing, such as a property, a function or a communicator.
    pub fn reading(&self) -> Option<Reading> {
        let WantedVariable {
            expression, usage, ..
        } = self.wanted;
        if self.wanted.variable.role == VariableRole::Condition {
            return self.truth(expression).map(Reading::Bool);
        }
        let reading = self.scalar(expression, *usage)?;
        (reading != Reading::NotNull || *usage == Usage::Tested).then_some(reading)
    }

    fn truth(&self, expression: &Expression) -> Option<bool> {
        operators::truth(self.scalar(expression, Usage::Tested)?)
    }

    fn scalar(&self, expression: &Expression, usage: Usage) -> Option<Reading> {
        let object = match self.value(expression)? {
            Value::Object(object) => object,
            Value::Read(reading) => return Some(reading),
            Value::Shape(_) => return None,
        };
        // NumPy takes an array of one element for that number.
        if usage != Usage::Other && self.reader.shape(object).is_some_and(|it| it == [1]) {
            return self.reader.element(object, 0);
        }
        Some(self.reader.read(object).unwrap_or(Reading::Unreadable))
    }

    fn value(&self, expression: &Expression) -> Option<Value> {
        let number = |part| self.scalar(part, Usage::Number);
        Some(Value::Read(match expression {
            Expression::Name(name) => return self.variable(name),
            Expression::Attribute(object, name) => {
                return self.attribute(self.value(object)?, name);
            }
            Expression::Item(object, index) => return self.item(self.value(object)?, index),
            Expression::Length(object) => match self.scalar(object, Usage::Other)? {
                length @ Reading::Length(_) => length,
                other => (!other.is_known()).then_some(other)?,
            },
            Expression::Literal(text) => operators::literal(text)?,
            Expression::Unary("not", part) => Reading::Bool(!self.truth(part)?),
            Expression::Unary(operator, part) => operators::unary(operator, number(part)?)?,
            Expression::Binary(operator @ ("and" | "or"), left, right) => {
                let (sides, deciding) = ([self.truth(left), self.truth(right)], *operator == "or");
                let is_decided = sides.contains(&Some(deciding));
                (is_decided || !sides.contains(&None)).then_some(())?;
                Reading::Bool(is_decided == deciding)
            }
            Expression::Binary(operator, left, right) => {
                // Only `len` gives a length as a number: two lists of one length may differ.
                let side = |part| match number(part)? {
                    Reading::Length(_) if !matches!(part, Expression::Length(_)) => {
                        Some(Reading::NotNull)
                    }
                    reading => Some(reading),
                };
                operators::binary(operator, side(left)?, side(right)?)?
            }
            Expression::Other(_) => return None,
        }))
    }

    fn variable(&self, name: &str) -> Option<Value> {
        match self.frame {
            Some(frame) => {
                if let Some(value) = self.reader.objects.local(frame, name) {
                    return Some(value);
                }
            }
            None if self.globals.is_none() || self.wanted.local_names.contains(name) => {
                return Some(Value::Read(Reading::FrameReturned));
            }
            None => {}
        }
        (self.reader.objects.lookup(self.globals?, name)).map(Value::Object)
    }

    fn attribute(&self, of: Value, name: &str) -> Option<Value> {
        let Value::Object(object) = of else {
            return of.if_missing();
        };
        match (name, self.reader.shape(object)) {
            ("shape", Some(_)) => Some(Value::Shape(object)),
            ("size", Some(shape)) => {
                let size = shape.into_iter().try_fold(1, u64::checked_mul)?;
                Some(Value::Read(Reading::Unsigned(size)))
            }
            _ => (self.reader.objects.attribute(object, name)).map(Value::Object),
        }
    }

    fn item(&self, of: Value, index: &Expression) -> Option<Value> {
        let number = || operators::integer(self.scalar(index, Usage::Number)?);
        match (of, index) {
            (Value::Object(object), Expression::Literal(key)) if key.starts_with(['"', '\'']) => {
                let key = key.trim_matches(['"', '\'']);
                self.reader.objects.lookup(object, key).map(Value::Object)
            }
            (Value::Object(object), _) => {
                let index = number()?;
                let element = || self.reader.element(object, index).map(Value::Read);
                (self.reader.item(object, index).map(Value::Object)).or_else(element)
            }
            (Value::Shape(array), _) => {
                let shape = self.reader.shape(array)?;
                let at = position(number()?, shape.len() as u64)?;
                Some(Value::Read(Reading::Unsigned(shape[at as usize])))
            }
            (Value::Read(_), _) => of.if_missing(),
        }
    }
}

impl<M: Memory> ObjectReader<'_, M> {
    pub fn local_object(&self, frame: &RawFrame, name: &str) -> Option<u64> {
        match self.local(frame, name)? {
            Value::Object(object) => Some(object),
            _ => None,
        }
    }

    /// None if the function has no such variable.
    fn local(&self, frame: &RawFrame, name: &str) -> Option<Value> {
        let slots = self.slots(frame)?;
        let slot = slots.iter().rfind(|it| self.is_text(it.name, name))?;
        Some(match self.content(frame, slot) {
            Some(0) if slot.is_hidden() => return None,
            Some(0) => Value::Read(Reading::OutOfScope),
            Some(object) => Value::Object(object),
            None => Value::Read(Reading::Unreadable),
        })
    }

    /// Up to 3.10, an argument in a cell has two, and the later one counts.
    pub fn slots(&self, frame: &RawFrame) -> Option<Vec<Slot>> {
        let (layout, code) = (self.layout, frame.code.address);
        let names = |offset| self.tuple(self.word(code, offset)?);
        let (names, kinds) = if layout.minor < 11 {
            // `co_varnames`, `co_cellvars` and `co_freevars`, in the order of their slots.
            let [own, cells, free] = [32, 16, 24].map(|back| names(layout.code.path - back));
            let mut kinds = vec![0; own.as_ref()?.len()];
            let names = [own?, cells?, free?].concat();
            kinds.resize(names.len(), IN_CELL);
            (names, kinds)
        } else {
            let kinds = self.bytes(self.word(code, layout.code.path - 8)?)?;
            (names(layout.code.path - 16)?, kinds)
        };
        let slot = |((name, kind), index)| Slot { name, kind, index };
        Some(names.into_iter().zip(kinds).zip(0..).map(slot).collect())
    }

    /// Null while the variable has no value.
    pub fn content(&self, frame: &RawFrame, slot: &Slot) -> Option<u64> {
        let offset = self.layout.frame.slots + 8 * slot.index;
        let object = untagged(self.word(frame.address, offset)?);
        // A function makes its cells with its first instructions.
        let class = || self.name_of(self.type_of(object)?);
        match slot.kind & IN_CELL != 0 && class().as_deref() == Some("cell") {
            true => self.word(object, self.layout.header),
            false => Some(object),
        }
    }
}

impl Slot {
    /// A comprehension's variable, which hides a global one only while that runs.
    pub fn is_hidden(&self) -> bool {
        self.kind & HIDDEN != 0
    }
}

impl Value {
    /// The parts of a variable are missing for the same reason as the variable.
    fn if_missing(self) -> Option<Self> {
        matches!(self, Self::Read(reading) if !reading.is_known()).then_some(self)
    }
}
