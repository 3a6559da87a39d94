//! The plain data in a pickle: numbers, strings, lists, tuples and dictionaries.
//!
//! The operations that name a class or call a function are not known here, so a file that has one
//! is refused.

use std::collections::HashMap;

use serde_json::{Map, Value};

/// Objects, references and memo entries together.
const MAX_OPERATIONS: usize = 1 << 24;
const MAX_DEPTH: usize = 8;

enum Object<'a> {
    None,
    Bool(bool),
    Integer(i64),
    Text(&'a str),
    List(Vec<u32>),
    /// Keys and values in turn.
    Dictionary(Vec<u32>),
}

/// Objects refer to each other by their indexes, so one that is used twice is not copied.
pub struct Pickle<'a> {
    objects: Vec<Object<'a>>,
    pub root: u32,
}

impl<'a> Pickle<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut machine = Machine {
            rest: bytes,
            ..Machine::default()
        };
        for _ in 0..MAX_OPERATIONS {
            match machine.take(1)?[0] {
                b'.' => {
                    let (objects, root) = (machine.objects, machine.stack.pop()?);
                    return Some(Self { objects, root });
                }
                operation => machine.step(operation)?,
            }
        }
        None
    }

    pub fn get(&self, dictionary: u32, key: &str) -> Option<u32> {
        let Object::Dictionary(items) = &self.objects[dictionary as usize] else {
            return None;
        };
        let mut pairs = items.as_chunks().0.iter();
        pairs.find_map(|&[own, value]| (self.text(own)? == key).then_some(value))
    }

    pub fn items(&self, list: u32) -> Option<&[u32]> {
        match &self.objects[list as usize] {
            Object::List(items) => Some(items),
            _ => None,
        }
    }

    fn text(&self, index: u32) -> Option<&'a str> {
        match self.objects[index as usize] {
            Object::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A copy of an object. A few bytes can stand for a huge one, so its size in bytes is taken
    /// from `budget`.
    pub fn expand(&self, index: u32, budget: &mut usize) -> Option<Value> {
        self.expand_within(index, budget, MAX_DEPTH)
    }

    fn expand_within(&self, index: u32, budget: &mut usize, depth: usize) -> Option<Value> {
        let length = self.text(index).map_or(0, str::len);
        *budget = budget.checked_sub(size_of::<Value>() + length)?;
        let mut inner = |index| self.expand_within(index, budget, depth.checked_sub(1)?);
        Some(match &self.objects[index as usize] {
            Object::None => Value::Null,
            &Object::Bool(value) => value.into(),
            &Object::Integer(value) => value.into(),
            &Object::Text(text) => text.into(),
            Object::List(items) => {
                Value::Array(items.iter().map(|&it| inner(it)).collect::<Option<_>>()?)
            }
            Object::Dictionary(items) => {
                let mut map = Map::new();
                for &[key, value] in items.as_chunks().0 {
                    if let (Value::String(key), value) = (inner(key)?, inner(value)?) {
                        map.insert(key, value);
                    }
                }
                Value::Object(map)
            }
        })
    }
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<u32>,
    marks: Vec<usize>,
    memo: HashMap<u64, u32>,
}

impl<'a> Machine<'a> {
    /// The operations have the names that Python's `pickletools` gives them.
    fn step(&mut self, operation: u8) -> Option<()> {
        let object = match operation {
            // PROTO, FRAME
            0x80 => return self.take(1).map(drop),
            0x95 => return self.take(8).map(drop),
            // MARK
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let key = match operation {
                    b'q' => self.number(1)?,
                    b'r' => self.number(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, *self.stack.last()?);
                return Some(());
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.number(if operation == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
                return Some(());
            }
            // APPEND, SETITEM, APPENDS, SETITEMS
            b'a' | b's' | b'e' | b'u' => {
                let new = match operation {
                    b'a' => self.pop(1)?,
                    b's' => self.pop(2)?,
                    _ => self.pop_to_mark()?,
                };
                match (&mut self.objects[*self.stack.last()? as usize], operation) {
                    (Object::List(items), b'a' | b'e') => items.extend(new),
                    (Object::Dictionary(items), b's' | b'u') => items.extend(new),
                    _ => return None,
                }
                return Some(());
            }
            b'N' => Object::None,
            // NEWTRUE, NEWFALSE
            0x88 | 0x89 => Object::Bool(operation == 0x88),
            // BININT1, BININT2, BININT, LONG1
            b'K' => Object::Integer(self.number(1)? as i64),
            b'M' => Object::Integer(self.number(2)? as i64),
            b'J' => self.signed(4)?,
            0x8a => self.number(1).and_then(|length| self.signed(length))?,
            // BINFLOAT, which only durations are.
            b'G' => self.take(8).map(|_| Object::None)?,
            // SHORT_BINUNICODE, BINUNICODE
            0x8c | b'X' => {
                let length = self.number(if operation == b'X' { 4 } else { 1 })?;
                Object::Text(str::from_utf8(self.take(length)?).ok()?)
            }
            b'}' => Object::Dictionary(Vec::new()),
            b']' | b')' => Object::List(Vec::new()),
            // TUPLE, and TUPLE1 to TUPLE3
            b't' => Object::List(self.pop_to_mark()?),
            0x85..=0x87 => Object::List(self.pop(usize::from(operation - 0x84))?),
            _ => return None,
        };
        self.stack.push(self.objects.len() as u32);
        self.objects.push(object);
        Some(())
    }

    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.rest.split_off(..usize::try_from(length).ok()?)
    }

    fn number(&mut self, length: u64) -> Option<u64> {
        let bytes = self.take(length)?.iter().rev();
        Some(bytes.fold(0, |all, &byte| all << 8 | u64::from(byte)))
    }

    /// No field that is read needs more than 64 bits.
    fn signed(&mut self, length: u64) -> Option<Object<'a>> {
        let number = self.number(length)?;
        Some(match length {
            0 => Object::Integer(0),
            1..=8 => Object::Integer((number << (64 - 8 * length)) as i64 >> (64 - 8 * length)),
            _ => Object::None,
        })
    }

    fn pop(&mut self, count: usize) -> Option<Vec<u32>> {
        let start = self.stack.len().checked_sub(count)?;
        Some(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<u32>> {
        let count = self.stack.len().checked_sub(self.marks.pop()?)?;
        self.pop(count)
    }
}
