//! DWARF's number formats.

use gimli::{EndianSlice, LittleEndian, Reader};

#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..count as usize)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// `size` is 1 to 8.
    pub fn unsigned(&mut self, size: u8) -> Option<u64> {
        let mut word = [0; 8];
        (word.get_mut(..size.into())?).copy_from_slice(self.take(size.into())?);
        (size > 0).then_some(u64::from_le_bytes(word))
    }

    pub fn signed(&mut self, size: u8) -> Option<i64> {
        let value = self.unsigned(size)? as i64;
        let unused = 64 - 8 * u32::from(size);
        Some(value << unused >> unused)
    }

    pub fn uleb(&mut self) -> Option<u64> {
        self.with_gimli(Reader::read_uleb128)
    }

    pub fn sleb(&mut self) -> Option<i64> {
        self.with_gimli(Reader::read_sleb128)
    }

    /// Bytes that follow their count.
    pub fn block(&mut self) -> Option<&'a [u8]> {
        let count = self.uleb()?;
        self.take(count)
    }

    fn with_gimli<T>(
        &mut self,
        read: fn(&mut EndianSlice<'a, LittleEndian>) -> gimli::Result<T>,
    ) -> Option<T> {
        let mut reader = EndianSlice::new(self.0, LittleEndian);
        let value = read(&mut reader).ok()?;
        self.0 = reader.slice();
        Some(value)
    }
}
