//! Reads a trace. Any bytes are safe: nothing panics or allocates, and each event takes a byte.

use crate::encoding::Field;
use crate::event::Event;
use crate::header::Header;

#[derive(Clone, Copy)]
pub struct Trace<'a> {
    pub header: Header,
    bytes: &'a [u8],
}

/// From this offset on, a trace cannot be read. It was cut short, or overwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged {
    pub offset: usize,
}

impl<'a> Trace<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, Damaged> {
        let header = Header::read(bytes).ok_or(Damaged { offset: 0 })?;
        let length = usize::try_from(header.length).unwrap_or(usize::MAX);
        let bytes = bytes.get(..length).unwrap_or(bytes);
        Ok(Self { header, bytes })
    }

    /// Without the unused end of the file.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn events(&self) -> Events<'a> {
        Events {
            rest: self.bytes.get(Header::SIZE..).unwrap_or_default(),
            end: self.bytes.len(),
            is_cut: (self.bytes.len() as u64) < self.header.length,
        }
    }
}

/// Ends after its first error. A clone goes on from the same place.
#[derive(Clone)]
pub struct Events<'a> {
    rest: &'a [u8],
    end: usize,
    is_cut: bool,
}

impl Events<'_> {
    /// Where the next event begins in the trace.
    pub fn offset(&self) -> usize {
        self.end - self.rest.len()
    }
}

impl<'a> Iterator for Events<'a> {
    type Item = Result<Event<'a>, Damaged>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() && !self.is_cut {
            return None;
        }
        let offset = self.offset();
        let event = Event::read(&mut self.rest);
        if event.is_none() {
            (self.rest, self.is_cut) = (&[], false);
        }
        Some(event.ok_or(Damaged { offset }))
    }
}
