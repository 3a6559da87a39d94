//! A list in an event, which is read without allocating.

use core::fmt;

use crate::{Field, Sink};

/// Make one with `List::of(&items)`. A list that was read is no longer than the trace's bytes.
#[derive(Clone, Copy)]
pub struct List<'a, T>(ListIter<'a, T>);

/// The items of a [`List`]: either given, or still encoded.
#[derive(Clone, Copy)]
pub struct ListIter<'a, T> {
    items: &'a [T],
    bytes: &'a [u8],
    length: usize,
}

impl<'a, T: Field<'a>> List<'a, T> {
    pub const EMPTY: Self = Self::of(&[]);

    pub const fn of(items: &'a [T]) -> Self {
        Self(ListIter {
            items,
            bytes: &[],
            length: items.len(),
        })
    }

    pub fn len(&self) -> usize {
        self.0.length
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> ListIter<'a, T> {
        self.0
    }
}

impl<'a, T: Field<'a>> Iterator for ListIter<'a, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.length = self.length.checked_sub(1)?;
        match self.items.split_off_first() {
            Some(item) => Some(*item),
            None => T::read(&mut self.bytes),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.length, Some(self.length))
    }
}

impl<'a, T: Field<'a>> ExactSizeIterator for ListIter<'a, T> {}

impl<'a, T: Field<'a>> IntoIterator for List<'a, T> {
    type Item = T;
    type IntoIter = ListIter<'a, T>;

    fn into_iter(self) -> ListIter<'a, T> {
        self.0
    }
}

impl<'a, T: Field<'a>> Field<'a> for List<'a, T> {
    #[inline(always)]
    fn write(&self, sink: &mut impl Sink) {
        (self.len() as u64).write(sink);
        self.iter().for_each(|item| item.write(sink));
    }

    #[inline(always)]
    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = usize::try_from(u64::read(bytes)?).ok()?;
        let start = *bytes;
        for _ in 0..length {
            T::read(bytes)?;
        }
        Some(Self(ListIter {
            items: &[],
            bytes: start,
            length,
        }))
    }
}

impl<'a, T: Field<'a> + PartialEq> PartialEq for List<'a, T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<'a, T: Field<'a> + Eq> Eq for List<'a, T> {}

impl<'a, T: Field<'a> + fmt::Debug> fmt::Debug for List<'a, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}
