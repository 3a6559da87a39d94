//! An ELF section table that is read in place, as far as the file holds it. A core has a million
//! sections, and one that is cut off is still worth reading.

use std::ffi::CStr;

const HEADER_BYTES: usize = 64;
const EM_CUDA: u16 = 190;
const SHN_XINDEX: u16 = 0xffff;
const MAX_STRING_BYTES: usize = 64 << 10;

/// One entry of a table. Drivers append fields, so those past its end are absent.
#[derive(Clone, Copy)]
pub struct TableRow<'a>(pub &'a [u8]);

impl TableRow<'_> {
    fn bytes<const N: usize>(self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    pub fn optional(self, at: usize) -> Option<u32> {
        self.bytes(at).map(u32::from_le_bytes)
    }

    pub fn u16(self, at: usize) -> u16 {
        self.bytes(at).map_or(0, u16::from_le_bytes)
    }

    pub fn u32(self, at: usize) -> u32 {
        self.optional(at).unwrap_or(0)
    }

    pub fn u64(self, at: usize) -> u64 {
        self.bytes(at).map_or(0, u64::from_le_bytes)
    }
}

#[derive(Clone, Copy)]
pub struct Section {
    pub name: u32,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub row_size: u64,
}

#[derive(Clone, Copy)]
pub struct Sections<'a> {
    pub file: &'a [u8],
    table: &'a [u8],
    pub is_cut_off: bool,
    names: u32,
}

impl<'a> Sections<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let header = TableRow(file.get(..HEADER_BYTES)?);
        if !file.starts_with(b"\x7fELF\x02\x01") || header.u16(18) != EM_CUDA {
            return None;
        }
        let start = header.u64(40) as usize;
        let rest = file.get(start..).filter(|_| start > 0).unwrap_or_default();
        // Numbers too large for the file's header stand in the first section's.
        let count = match header.u16(60) {
            0 => TableRow(rest).u64(32) as usize,
            count => count.into(),
        };
        let names = match header.u16(62) {
            SHN_XINDEX => TableRow(rest).u32(40),
            index => index.into(),
        };
        let present = count.min(rest.len() / HEADER_BYTES).min(u32::MAX as usize);
        Some(Self {
            file,
            table: &rest[..present * HEADER_BYTES],
            is_cut_off: present < count || count == 0,
            names,
        })
    }

    pub fn count(&self) -> u32 {
        (self.table.len() / HEADER_BYTES) as u32
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<Section> {
        let row = self.table.get(index as usize * HEADER_BYTES..)?;
        let row = TableRow(row.get(..HEADER_BYTES)?);
        Some(Section {
            name: row.u32(0),
            kind: row.u32(4),
            flags: row.u64(8),
            address: row.u64(16),
            offset: row.u64(24),
            size: row.u64(32),
            link: row.u32(40),
            info: row.u32(44),
            row_size: row.u64(56),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, Section)> {
        (0..self.count()).filter_map(|index| Some((index, self.get(index)?)))
    }

    /// None unless all of it is in the file.
    pub fn bytes(&self, section: &Section) -> Option<&'a [u8]> {
        let rest = self.file.get(section.offset as usize..)?;
        rest.get(..section.size as usize)
    }

    pub fn name(&self, section: &Section) -> &'a [u8] {
        self.string(self.names, section.name.into())
    }

    /// Empty if it is not there.
    pub fn string(&self, table: u32, offset: u64) -> &'a [u8] {
        let string = || {
            let tail = self.bytes(&self.get(table)?)?.get(offset as usize..)?;
            CStr::from_bytes_until_nul(&tail[..tail.len().min(MAX_STRING_BYTES)]).ok()
        };
        string().map_or(&[], CStr::to_bytes)
    }
}
