//! The headers at the start of a core, which say where in the file everything else is.

use std::io::{self, Read};
use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::arch::Architecture;

/// Linux allows 65,530 mappings by default; sites that raise it go to about a million.
const MAX_SEGMENTS: usize = 1 << 21;
const HEADER_BYTES: usize = size_of::<FileHeader64<Le>>();
const ENTRY_BYTES: usize = size_of::<ProgramHeader64<Le>>();
/// In place of a count that needs more than 16 bits.
const MANY: u16 = 0xffff;

pub struct Segment {
    pub memory: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_executable: bool,
}

#[derive(Default)]
pub struct CoreLayout {
    pub(super) architecture: Architecture,
    /// By address.
    pub segments: Vec<Segment>,
    /// By address, where in the file memory was to be written. The file may end before that.
    /// Unlike `segments` these may overlap, as they do in a core that joins a host's and a GPU's.
    pub(super) contents: Vec<(u64, Range<u64>)>,
    pub(super) notes: Vec<Range<u64>>,
    /// How much of the stream has been read.
    pub(super) headers_end: u64,
    pub(super) is_whole: bool,
}

/// None unless the stream begins as the core of a 64-bit machine does.
pub fn header(stream: &mut dyn Read) -> Option<FileHeader64<Le>> {
    let mut bytes = [0; HEADER_BYTES];
    stream.read_exact(&mut bytes).ok()?;
    let header = *FileHeader64::<Le>::parse(&bytes[..]).ok()?;
    (header.e_type(Le) == elf::ET_CORE).then_some(header)
}

impl CoreLayout {
    /// It reads only forwards, as a compressed core must be read.
    pub(super) fn read(stream: &mut dyn Read) -> Option<Self> {
        let header = header(stream)?;
        let distance = header.e_phoff(Le).saturating_sub(HEADER_BYTES as u64);
        let skipped = io::copy(&mut stream.take(distance), &mut io::sink()).unwrap_or(0);
        let mut layout = Self {
            headers_end: HEADER_BYTES as u64 + skipped,
            is_whole: true,
            architecture: Architecture::of_elf_machine(header.e_machine(Le)).unwrap_or_default(),
            ..Self::default()
        };
        // A larger count stands at the very end of the file, but the table ends where data begins.
        let count = match header.e_phnum.get(Le) {
            MANY => MAX_SEGMENTS,
            count => count.into(),
        };
        let mut data_start = u64::MAX;
        for _ in 0..count {
            if count == MAX_SEGMENTS && layout.headers_end + ENTRY_BYTES as u64 > data_start {
                break;
            }
            let mut bytes = [0; ENTRY_BYTES];
            if stream.read_exact(&mut bytes).is_err() {
                layout.is_whole = false;
                break;
            }
            layout.headers_end += ENTRY_BYTES as u64;
            let (entry, _) = object::pod::from_bytes::<ProgramHeader64<Le>>(&bytes).ok()?;
            if entry.p_filesz(Le) > 0 {
                data_start = data_start.min(entry.p_offset(Le));
            }
            layout.add(entry);
        }
        layout.segments.sort_by_key(|segment| segment.memory.start);
        (layout.segments).dedup_by(|next, kept| next.memory.start < kept.memory.end);
        (layout.contents).sort_by_key(|(address, in_file)| (*address, in_file.start));
        Some(layout)
    }

    fn add(&mut self, entry: &ProgramHeader64<Le>) {
        let range = |start: u64, length| start..start.saturating_add(length);
        let (offset, length) = entry.file_range(Le);
        let (memory, flags) = (
            range(entry.p_vaddr(Le), entry.p_memsz(Le)),
            entry.p_flags(Le),
        );
        match entry.p_type(Le) {
            elf::PT_NOTE => self.notes.push(range(offset, length)),
            elf::PT_LOAD if !memory.is_empty() => {
                let in_file = range(offset, length.min(memory.end - memory.start));
                (self.contents).extend((!in_file.is_empty()).then_some((memory.start, in_file)));
                self.segments.push(Segment {
                    memory,
                    is_readable: flags.contains(elf::PF_R),
                    is_writable: flags.contains(elf::PF_W),
                    is_executable: flags.contains(elf::PF_X),
                });
            }
            _ => {}
        }
    }

    pub fn find(&self, address: u64) -> Option<&Segment> {
        let index = (self.segments).partition_point(|segment| segment.memory.end <= address);
        (self.segments.get(index)).filter(|segment| segment.memory.start <= address)
    }

    /// Where the rest of the segment at `address` was to be written, unless it was left out.
    pub fn in_file(&self, address: u64) -> Option<Range<u64>> {
        let after = self
            .contents
            .partition_point(|&(start, _)| start <= address);
        let (start, in_file) = self.contents[..after].last()?;
        let rest = in_file.start.checked_add(address - start)?..in_file.end;
        (!rest.is_empty()).then_some(rest)
    }

    /// The length of the whole file, but for a section table.
    pub(super) fn end(&self) -> u64 {
        let pieces = self.contents.iter().map(|(_, in_file)| in_file);
        let filled = pieces.chain(&self.notes).filter(|piece| !piece.is_empty());
        filled.map(|piece| piece.end).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_may_have_more_entries_than_its_header_can_count() {
        const COUNT: u64 = 70_000;
        let data = 64 + 56 * COUNT;
        let mut bytes = b"\x7fELF\x02\x01\x01".to_vec();
        bytes.resize(64, 0);
        (bytes[16], bytes[32], bytes[56], bytes[57]) = (4, 64, 0xff, 0xff);
        // What follows the table would pass for entries too.
        for index in 0..COUNT + 10 {
            let entry = [1, data + 8 * index, index << 12, 0, 8, 4096, 0];
            bytes.extend(entry.map(u64::to_le_bytes).as_flattened());
        }
        let layout = CoreLayout::read(&mut &bytes[..]).unwrap();
        assert_eq!(
            (layout.segments.len() as u64, layout.headers_end),
            (COUNT, data)
        );
        assert_eq!(layout.in_file(4096 + 2), Some(data + 10..data + 16));
        assert_eq!(layout.in_file(4096 + 8), None);
    }
}
