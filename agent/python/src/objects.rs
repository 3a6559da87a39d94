//! Python's strings, tuples and dictionaries.

use std::ops::Range;

use whyhang_recorder_abi::python::layout::CPythonLayout;
use whyhang_target::memory::Memory;

use super::interpreter::Interpreter;

/// As long as a path may be.
const MAX_CHARS: u64 = 4096;
/// Of the line table or the bytecode of one function or module.
const MAX_BYTES: u64 = 16 << 20;
const MAX_ITEMS: u64 = 1 << 16;

pub struct ObjectReader<'a, M> {
    pub interpreter: &'a Interpreter,
    pub layout: &'a CPythonLayout,
    pub memory: &'a M,
}

/// The contents of a dictionary. Objects of one class share their keys, and each has its `values`.
/// Those of any other dictionary are null.
#[derive(Clone, Copy)]
pub struct Table {
    pub keys: u64,
    pub values: u64,
}

fn last(most: u64) -> impl Fn(u64) -> Range<u64> {
    move |count| count.saturating_sub(most)..count
}

impl Interpreter {
    pub fn objects<'a, M>(&'a self, memory: &'a M) -> ObjectReader<'a, M> {
        ObjectReader {
            interpreter: self,
            layout: &self.layout,
            memory,
        }
    }
}

/// From 3.14 on, a frame's references have flags in their lowest bits.
pub fn untagged(reference: u64) -> u64 {
    reference & !3
}

impl<M: Memory> ObjectReader<'_, M> {
    pub fn field<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        self.memory.array(base.checked_add(offset)?)
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.field(base, offset).map(u64::from_le_bytes)
    }

    /// None if it is null.
    pub fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&address| address != 0)
    }

    pub fn int(&self, base: u64, offset: u64) -> Option<i32> {
        self.field(base, offset).map(i32::from_le_bytes)
    }

    pub fn words(&self, base: u64, offset: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.exactly(base, offset, count * 8)?;
        let words = bytes.as_chunks().0.iter();
        Some(words.map(|&word| u64::from_le_bytes(word)).collect())
    }

    pub fn exactly(&self, base: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
        let start = base.checked_add(offset).filter(|_| length <= MAX_BYTES)?;
        Some(self.memory.bytes(start, length as usize)).filter(|all| all.len() as u64 == length)
    }

    pub fn type_of(&self, object: u64) -> Option<u64> {
        self.word(object, self.layout.header - 8)
    }

    pub fn length(&self, object: u64) -> Option<u64> {
        self.word(object, self.layout.header)
    }

    pub fn bytes(&self, object: u64) -> Option<Vec<u8>> {
        self.exactly(object, self.layout.header + 16, self.length(object)?)
    }

    pub fn tuple(&self, object: u64) -> Option<Vec<u64>> {
        let length = self.length(object).filter(|&count| count <= MAX_ITEMS)?;
        self.words(object, self.layout.tuple_items, length)
    }

    /// A `str`, or an instance of a subclass. A very long one is cut.
    pub fn text(&self, object: u64) -> Option<String> {
        self.text_up_to(object, MAX_CHARS)
    }

    pub fn text_up_to(&self, object: u64, characters: u64) -> Option<String> {
        let layout = self.layout;
        let state = self.int(object, layout.header + 16)? as u32;
        let (width, base, offset) = match layout.compact_text(state) {
            Some((width, offset)) => (width, object, offset),
            None => (
                layout.text_state(state)?.0,
                self.word(object, layout.wide_data())?,
                0,
            ),
        };
        let length = self.length(object)?.min(characters);
        let data = self.exactly(base, offset, length * width as u64)?;
        let characters = data.chunks(width).map(|unit| {
            let point = (unit.iter().rev()).fold(0, |point, &byte| point << 8 | u32::from(byte));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        Some(characters.collect())
    }

    pub fn is_text(&self, object: u64, text: &str) -> bool {
        self.type_of(object) == Some(self.interpreter.str_type)
            && self.length(object) == Some(text.chars().count() as u64)
            && self.text(object).as_deref() == Some(text)
    }

    /// The value of a string in a dictionary.
    pub fn lookup(&self, dictionary: u64, key: &str) -> Option<u64> {
        (self.type_of(dictionary)? == self.interpreter.dict_type).then_some(())?;
        self.lookup_in(self.table_of(dictionary)?, key)
    }

    /// Of a `dict`, or of an instance of a subclass.
    pub fn table_of(&self, dictionary: u64) -> Option<Table> {
        let field = |offset| self.word(dictionary, self.layout.header + offset);
        Some(Table {
            keys: field(16)?,
            values: field(24)?,
        })
    }

    pub fn lookup_in(&self, table: Table, key: &str) -> Option<u64> {
        let entries = self.entries(table.keys, last(MAX_ITEMS))?;
        let index = entries.iter().position(|it| self.is_text(it.0, key))?;
        self.value_in(table, index, entries[index].1)
    }

    /// The keys and values among the first `most` entries, some of which may have been deleted.
    pub fn pairs(&self, table: Table, most: u64) -> Option<Vec<(u64, u64)>> {
        let entries = self.entries(table.keys, |count| 0..count.min(most))?;
        let pair = |(index, (key, own))| Some((key, self.value_in(table, index, own)?));
        Some(entries.into_iter().enumerate().filter_map(pair).collect())
    }

    /// `own` is the value that the entry itself has.
    fn value_in(&self, Table { values, .. }: Table, index: usize, own: u64) -> Option<u64> {
        match (values, self.layout.minor) {
            (0, _) => Some(own).filter(|&value| value != 0),
            (_, ..13) => self.pointer(values, 8 * index as u64),
            _ => {
                let [capacity] = self.field(values, 0)?;
                (index < capacity.into()).then(|| self.pointer(values, 8 + 8 * index as u64))?
            }
        }
    }

    /// The keys and values of the `most` entries that were added last.
    pub fn dictionary(&self, object: u64, most: u64) -> Option<Vec<(u64, u64)>> {
        (self.type_of(object)? == self.interpreter.dict_type).then_some(())?;
        self.entries(self.word(object, self.layout.header + 16)?, last(most))
    }

    /// `choose` is told how many there are.
    fn entries(&self, keys: u64, choose: impl Fn(u64) -> Range<u64>) -> Option<Vec<(u64, u64)>> {
        // The entries follow a hash table of indexes. They have a hash unless all keys are strings.
        let (count_at, index_bytes, entry_words) = if self.layout.minor < 11 {
            let size = self.word(keys, 8).filter(|&size| size <= 1 << 30)?;
            let width = match size {
                ..=0xff => 1,
                0x100..=0xffff => 2,
                _ => 4,
            };
            (32, size * width, 3)
        } else {
            let [_, index_bits, kind] = self.field(keys, 8)?;
            (24, 1 << index_bits.min(32), if kind == 0 { 3 } else { 2 })
        };
        let count = self.word(keys, count_at).filter(|&n| n <= index_bytes)?;
        let Range { start: first, end } = choose(count);
        let start = count_at + 8 + index_bytes + first * entry_words * 8;
        let words = self.words(keys, start, (end - first) * entry_words)?;
        let entries = words.chunks(entry_words as usize);
        let pairs = entries.filter_map(|entry| entry.last_chunk().copied());
        Some(pairs.map(|[key, value]| (key, value)).collect())
    }
}
