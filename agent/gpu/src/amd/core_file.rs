//! A core file with an AMD GPU's state. It is mapped read-only.

use std::path::Path;

use object::LittleEndian as Le;
use object::elf::{PT_LOAD, PT_NOTE};
use object::read::elf::ProgramHeader;
use whyhang_debuginfo::elf::Elf;
use whyhang_target::memory::Memory;

const STATE_NOTE: u32 = 33;

pub struct AmdCore {
    elf: Elf,
    /// The address, place in the file and length of each piece of memory, by address.
    pieces: Vec<(u64, u64, u64)>,
}

impl AmdCore {
    pub fn open(path: &Path) -> Option<Self> {
        let (elf, _) = Elf::open(path)?;
        let pieces = elf
            .segments(PT_LOAD)
            .map(|s| (s.p_vaddr(Le), s.p_offset(Le), s.p_filesz(Le)));
        let mut pieces: Vec<_> = pieces.filter(|&(.., length)| length > 0).collect();
        pieces.sort_unstable();
        Some(Self { elf, pieces })
    }

    /// The driver's description of devices and queues.
    pub fn state(&self) -> Option<&[u8]> {
        let segments = self.elf.segments(PT_NOTE);
        let notes = segments.filter_map(|segment| segment.notes(Le, self.elf.bytes()).ok()?);
        let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
        let state = notes.find(|note| note.name() == b"AMDGPU" && note.n_type(Le).0 == STATE_NOTE);
        Some(state?.desc())
    }

    pub fn is_cut_off(&self) -> bool {
        let segments = self.elf.segments(PT_LOAD).chain(self.elf.segments(PT_NOTE));
        let mut ranges = segments.map(|segment| segment.file_range(Le));
        let size = self.elf.bytes().len() as u64;
        ranges.any(|(start, length)| length > 0 && start.saturating_add(length) > size)
    }

    /// The bytes from `address` to the end of its piece.
    fn tail(&self, address: u64) -> Option<&[u8]> {
        let after = self.pieces.partition_point(|piece| piece.0 <= address);
        let &(start, offset, length) = self.pieces[..after].last()?;
        let piece = self.elf.bytes().get(offset as usize..)?;
        let tail = piece[..piece.len().min(length as usize)].get((address - start) as usize..);
        tail.filter(|tail| !tail.is_empty())
    }
}

impl Memory for AmdCore {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len()
            && let Some(tail) = address
                .checked_add(done as u64)
                .and_then(|at| self.tail(at))
        {
            let count = tail.len().min(buffer.len() - done);
            buffer[done..][..count].copy_from_slice(&tail[..count]);
            done += count;
        }
        done
    }
}
