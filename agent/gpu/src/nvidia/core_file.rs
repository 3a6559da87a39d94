//! The tree of tables in a CUDA core. Each section names its parent table, and its row there.
//! `cudacoredump.h`, which comes with cuda-gdb, defines the numbers and the rows.

use std::cell::Cell;
use std::fs::File;

use super::sections::{Section, Sections, TableRow};
use super::sys;

const SHT_STRTAB: u32 = 3;
const SHT_LOUSER: u32 = 0x8000_0000;
const MAX_NAME_CHARS: usize = 128;

#[derive(Clone, Copy)]
pub enum TableKind {
    Image = 7,
    Backtrace = 8,
    Devices = 9,
    Contexts = 10,
    Sms = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Lanes = 15,
}

impl TableKind {
    pub const MAX_CALLS: u32 = 1024;

    /// The size of a row in the first driver that wrote cores, and a limit to their number that
    /// is far beyond any GPU's.
    fn bounds(self) -> (u64, u64) {
        match self {
            Self::Image => (1, 0),
            Self::Backtrace => (24, Self::MAX_CALLS.into()),
            Self::Devices => (72, 256),
            Self::Contexts => (40, 4096),
            Self::Sms => (8, 4096),
            Self::Grids => (104, 4096),
            Self::Blocks => (24, 256),
            Self::Warps => (32, 256),
            Self::Lanes => (48, 32),
        }
    }
}

/// A row of the table in some section, as its children name it.
pub type RowId = (u32, u32);

pub struct CudaCore<'a> {
    pub sections: Sections<'a>,
    /// For each kind, its sections in the order of their parents.
    children: [Vec<(RowId, u32)>; 16],
    strings: u32,
    is_damaged: Cell<bool>,
}

impl<'a> CudaCore<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let mut sections = Sections::parse(file)?;
        let (mut children, mut strings) = (<[Vec<_>; 16]>::default(), 0);
        let mut is_cut_off = sections.is_cut_off;
        for (index, section) in sections.iter() {
            let kind = section.kind.wrapping_sub(SHT_LOUSER) as usize;
            if (TableKind::Image as usize..children.len()).contains(&kind) && section.size > 0 {
                children[kind].push(((section.link, section.info), index));
                is_cut_off |= sections.bytes(&section).is_none();
            } else if section.kind == SHT_STRTAB && sections.name(&section) == b".strtab" {
                strings = index;
            }
        }
        children.iter_mut().for_each(|kind| kind.sort_unstable());
        sections.is_cut_off = is_cut_off;
        Some(Self {
            sections,
            children,
            strings,
            is_damaged: Cell::new(false),
        })
    }

    /// The rows of the table of this kind below `parent`, each with its name as a parent.
    pub fn rows(
        &self,
        kind: TableKind,
        parent: RowId,
    ) -> impl Iterator<Item = (RowId, TableRow<'a>)> {
        let children = &self.children[kind as usize];
        let found = children.binary_search_by_key(&parent, |child| child.0);
        let table = found.ok().and_then(|at| {
            let table = self.table(kind, children[at].1);
            table.is_none().then(|| self.note_damage());
            table
        });
        let (index, bytes, row_size) = table.unwrap_or((0, &[], 1));
        let rows = bytes.chunks_exact(row_size).zip(0..);
        rows.map(move |(row, number)| ((index, number), TableRow(row)))
    }

    fn table(&self, kind: TableKind, index: u32) -> Option<(u32, &'a [u8], usize)> {
        let (section, (least_size, most_rows)) = (self.sections.get(index)?, kind.bounds());
        let row_size = Some(section.row_size).filter(|&size| size >= least_size)?;
        let size = section.size.min(row_size.saturating_mul(most_rows));
        if size < section.size || size % row_size != 0 {
            self.note_damage();
        }
        let bytes = self.sections.bytes(&Section { size, ..section })?;
        Some((index, bytes, row_size as usize))
    }

    /// The relocated cubins, each with the row of its device.
    pub fn images(&self) -> impl Iterator<Item = (u32, &'a [u8])> {
        let image = |&((modules, _), index): &(RowId, u32)| {
            let contexts = self.sections.get(self.sections.get(modules)?.link)?;
            let bytes = self.sections.bytes(&self.sections.get(index)?)?;
            Some((contexts.info, bytes))
        };
        // Images that overlap must not multiply the work.
        let mut budget = self.sections.file.len();
        let images = self.children[TableKind::Image as usize]
            .iter()
            .filter_map(image);
        images.map_while(move |image| {
            budget = budget.checked_sub(image.1.len())?;
            Some(image)
        })
    }

    /// The thread of the host that owns each context.
    pub fn context_owners(&self) -> impl Iterator<Item = u32> {
        const TID: usize = 36;
        let tables = self.children[TableKind::Contexts as usize].iter().take(256);
        let rows = tables.flat_map(|&(device, _)| self.rows(TableKind::Contexts, device));
        rows.map(|(_, row)| row.u32(TID))
    }

    pub fn string(&self, offset: u64) -> String {
        let text = String::from_utf8_lossy(self.sections.string(self.strings, offset));
        text.chars().take(MAX_NAME_CHARS).collect()
    }

    pub fn note_damage(&self) {
        self.is_damaged.set(true);
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }
}

/// Whether the writer of a core has come to its end.
pub fn is_whole(file: &File) -> bool {
    let is_whole = |bytes: &[u8]| {
        let sections = Sections::parse(bytes).filter(|sections| !sections.is_cut_off)?;
        let last = sections.get(sections.count() - 1)?;
        Some(last.kind != 0 && !CudaCore::parse(bytes)?.sections.is_cut_off)
    };
    sys::map(file).is_ok_and(|bytes| is_whole(&bytes) == Some(true))
}
