//! Where a function's exceptions go, from the table that the C++ runtime reads.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Reader, UnwindSection};
use object::LittleEndian as Le;
use object::read::elf::ProgramHeader;
use whyhang_debuginfo::elf::Elf;

const MAX_PADS: usize = 1 << 14;

pub struct LandingPad {
    /// The code whose calls it serves.
    pub calls: Range<u64>,
    pub address: u64,
}

/// Those of the function, or of the cold part of one, that begins at `start`.
pub fn of(elf: &Elf, start: u64) -> Vec<LandingPad> {
    let table = table_address(elf, start).map(|address| elf.bytes_at(address));
    (table.and_then(|table| read(table, start).ok())).unwrap_or_default()
}

fn table_address(elf: &Elf, start: u64) -> Option<u64> {
    let index_at = (elf.segments(object::elf::PT_GNU_EH_FRAME).next()?).p_vaddr(Le);
    let bases = BaseAddresses::default().set_eh_frame_hdr(index_at);
    let index = EhFrameHdr::new(elf.bytes_at(index_at), LittleEndian);
    let index = index.parse(&bases, 8).ok()?;
    let frames_at = index.eh_frame_ptr().direct().ok()?;
    let frames = EhFrame::new(elf.bytes_at(frames_at), LittleEndian);
    let bases = bases.set_eh_frame(frames_at);
    let entry = (index.table()?).fde_for_address(&frames, &bases, start, EhFrame::cie_from_offset);
    entry.ok()?.lsda()?.direct().ok()
}

fn read(table: &[u8], start: u64) -> gimli::Result<Vec<LandingPad>> {
    let (mut bytes, mut pads) = (EndianSlice::new(table, LittleEndian), Vec::new());
    // GCC and Clang count from the function's start, and give no other base.
    if bytes.read_u8()? != gimli::DW_EH_PE_omit.0 {
        return Ok(pads);
    }
    if bytes.read_u8()? != gimli::DW_EH_PE_omit.0 {
        bytes.skip_leb128()?;
    }
    let has_short_numbers = bytes.read_u8()? == gimli::DW_EH_PE_uleb128.0;
    let length = bytes.read_uleb128()?;
    let mut entries = bytes.split(length as usize)?;
    while !entries.is_empty() && pads.len() < MAX_PADS {
        let mut number = || match has_short_numbers {
            true => entries.read_uleb128(),
            false => entries.read_u32().map(u64::from),
        };
        let (first, length, pad) = (start.wrapping_add(number()?), number()?, number()?);
        // The action, which tells the types that are caught.
        entries.skip_leb128()?;
        pads.extend((pad != 0).then(|| LandingPad {
            calls: first..first.wrapping_add(length),
            address: start.wrapping_add(pad),
        }));
    }
    Ok(pads)
}
