//! The entries of `.eh_frame` and `.debug_frame`. gimli reads their headers too, but keeps the
//! instructions behind them to itself.

use std::ops::Range;
use std::sync::Arc;

use object::LittleEndian as Le;
use object::read::elf::SectionHeader;
use whyhang_debuginfo::elf::{Elf, SectionData};

use super::bytes::Bytes;
use super::rows::{CfiProgram, UnwindRow};

/// The call frame information of one code object.
pub struct CallFrameInfo(Vec<FrameSection>);

struct FrameSection {
    data: SectionData,
    address: u64,
    is_eh_frame: bool,
    /// The code that each entry covers, and where the entry is, by address.
    functions: Vec<(Range<u64>, usize)>,
}

impl CallFrameInfo {
    pub fn new(elf: &Arc<Elf>) -> Self {
        let sections = [".debug_frame", ".eh_frame"]
            .into_iter()
            .filter_map(|name| {
                let address = elf.section(name).map_or(0, |header| header.sh_addr(Le));
                Some(FrameSection::new(
                    SectionData::load(elf, name)?,
                    address,
                    name == ".eh_frame",
                ))
            });
        Self(sections.collect())
    }

    pub(super) fn from_section(bytes: &[u8], is_eh_frame: bool) -> Self {
        let data = SectionData::Unpacked(Arc::new(bytes.to_vec()));
        Self(vec![FrameSection::new(data, 0, is_eh_frame)])
    }

    /// The code that each entry covers.
    pub(super) fn functions(&self) -> impl Iterator<Item = &Range<u64>> {
        let entries = self.0.iter().flat_map(|section| &section.functions);
        entries.map(|(code, _)| code)
    }

    pub fn row(&self, address: u64) -> Option<UnwindRow> {
        self.0.iter().find_map(|section| {
            let functions = &section.functions;
            let before = &functions[..functions.partition_point(|(code, _)| code.start <= address)];
            let (_, at) = before.last().filter(|(code, _)| code.contains(&address))?;
            section.function(*at)?.1.row(address)
        })
    }
}

impl FrameSection {
    fn new(data: SectionData, address: u64, is_eh_frame: bool) -> Self {
        let mut section = Self {
            data,
            address,
            is_eh_frame,
            functions: Vec::new(),
        };
        section.index();
        section
    }

    fn index(&mut self) {
        let mut at = 0;
        while let Some(length) = self.entry(at).map(|body| body.0.len()) {
            let code = self.function(at).map(|(code, _)| code);
            // The linker moves the code that it discards to address 0.
            self.functions
                .extend(code.filter(|code| code.start != 0).map(|code| (code, at)));
            at += 4 + length;
        }
        self.functions.sort_unstable_by_key(|(code, _)| code.start);
    }

    /// What follows the length. No compiler writes 64-bit entries for GPUs; they end the section.
    fn entry(&self, at: usize) -> Option<Bytes<'_>> {
        let mut bytes = Bytes(self.data.get(at..)?);
        let length = bytes.unsigned(4)?;
        bytes.take(length).map(Bytes)
    }

    fn function(&self, at: usize) -> Option<(Range<u64>, CfiProgram<'_>)> {
        let mut body = self.entry(at)?;
        let common_at = match (body.unsigned(4)? as usize, self.is_eh_frame) {
            (0, true) | (0xffff_ffff, false) => return None,
            (distance, true) => (at + 4).checked_sub(distance)?,
            (offset, false) => offset,
        };
        let mut common = self.entry(common_at)?;
        let version = common.take(5)?[4];
        let is_augmented = match common.0 {
            [0, ..] => false,
            [b'z', b'R', 0, ..] => true,
            _ => return None,
        };
        common.take(if is_augmented { 3 } else { 1 })?;
        if version >= 4 && common.take(2)? != [8, 0] {
            return None;
        }
        let (code_unit, data_unit) = (common.uleb()?, common.sleb()?);
        let return_register = if version == 1 {
            common.byte()?.into()
        } else {
            common.uleb()?
        };
        let encoding = if is_augmented {
            *common.block()?.first()?
        } else {
            0
        };
        let mut pointer = || match encoding & 0x0f {
            0x00 | 0x04 | 0x0c => body.unsigned(8),
            0x03 => body.unsigned(4),
            0x0b => Some(body.signed(4)? as u64),
            _ => None,
        };
        let base = match encoding & 0xf0 {
            0x00 => 0,
            0x10 => self.address.wrapping_add(at as u64 + 8),
            _ => return None,
        };
        let (start, length) = (base.wrapping_add(pointer()?), pointer()?);
        if is_augmented {
            body.block()?;
        }
        let program = CfiProgram {
            start,
            code_unit,
            data_unit,
            return_register,
            common,
            own: body,
        };
        Some((start..start.checked_add(length)?, program))
    }
}
