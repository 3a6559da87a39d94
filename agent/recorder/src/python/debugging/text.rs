//! Comparing a `str` where it lies.

use whyhang_recorder_abi::python::layout::CPythonLayout;
use whyhang_recorder_abi::python::trace_table::Suffix;

use crate::python::interpreter::field;

pub struct Text {
    start: usize,
    width: usize,
    length: usize,
}

impl Text {
    /// None for an instance of a subclass.
    pub fn of(layout: &CPythonLayout, object: usize) -> Option<Self> {
        let (width, offset) = layout.compact_text(field(object, layout.header + 16))?;
        Some(Self {
            start: object.wrapping_add(offset as usize),
            width,
            length: field(object, layout.header),
        })
    }

    fn get(&self, index: usize) -> Option<u32> {
        let offset = (index < self.length).then(|| (index * self.width) as u64)?;
        Some(match self.width {
            1 => field::<u8>(self.start, offset).into(),
            2 => field::<u16>(self.start, offset).into(),
            _ => field(self.start, offset),
        })
    }

    pub fn ends_with(&self, suffix: &Suffix) -> bool {
        let characters = suffix.characters.iter().take(suffix.length as usize);
        (characters.zip(1..))
            .all(|(&it, back)| self.get(self.length.wrapping_sub(back)) == Some(it))
    }

    pub fn has_at(&self, start: usize, ascii: &str) -> bool {
        (ascii.bytes().zip(start..)).all(|(it, index)| self.get(index) == Some(it.into()))
    }

    pub fn contains(&self, ascii: &str) -> bool {
        (0..self.length).any(|start| self.has_at(start, ascii))
    }
}
