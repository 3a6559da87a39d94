//! Functions and lines from DWARF. Only the units that hold a wanted address are parsed.

pub mod breakpoints;
pub mod code;
mod cuda;
mod die;
mod die_index;
mod functions;
pub mod line_table;
mod lines;
mod scope_walk;
mod split;
mod struct_layout;
mod threads;
mod units;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

pub use cuda::{CudaFrame, FileStamp};
pub use die::{Attribute, Die};
pub use die_index::{DieIndex, ParsedUnit};
pub use functions::FunctionName;
use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use serde::{Deserialize, Serialize};
pub use struct_layout::StructLayout;
use whyhang_model::SourceLine;

use crate::elf::{Elf, FileLocation, SectionData, StoredSection, debug_files};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type Unit<'a, 'data> = gimli::UnitRef<'a, Slice<'data>>;

/// Real chains are two links long: from an inlined copy to its original, then to its declaration.
const MAX_REFERENCE_HOPS: usize = 8;

/// The other sections hold variables' locations, macros and indexes, and are as large again.
const WANTED_SECTIONS: [SectionId; 12] = [
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugAbbrev,
    SectionId::DebugStr,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStrOffsets,
    SectionId::DebugCuIndex,
    SectionId::DebugTuIndex,
];

pub struct DebugInfo {
    file: Arc<Elf>,
    sections: DwarfSections<SectionData>,
    supplementary: Option<DwarfSections<SectionData>>,
    code: code::CodeCache,
    site: FileLocation,
    /// Where each unit starts, in this file and in the supplementary one.
    unit_starts: [OnceLock<Vec<usize>>; 2],
    types: Mutex<struct_layout::TypeIndex>,
    package: OnceLock<Option<gimli::DwarfPackageSections<SectionData>>>,
    has_met_split_unit: AtomicBool,
}

/// One function at an address. The first holds the address; the others are inlined into it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DebugFrame {
    pub name: FunctionName,
    pub source: Option<SourceLine>,
}

impl DebugInfo {
    pub fn load(file: &Arc<Elf>, site: &FileLocation) -> Self {
        Self::of_files(file, debug_files::supplementary(file, site).as_ref(), site)
    }

    pub(crate) fn of_files(
        file: &Arc<Elf>,
        supplementary: Option<&Arc<Elf>>,
        site: &FileLocation,
    ) -> Self {
        let load = |file: &Arc<Elf>| {
            DwarfSections::load(loader(file, |id| Some(id.name()))).unwrap_or_default()
        };
        Self {
            file: Arc::clone(file),
            sections: load(file),
            supplementary: supplementary.map(load),
            code: Default::default(),
            site: site.clone(),
            unit_starts: Default::default(),
            types: Mutex::default(),
            package: OnceLock::new(),
            has_met_split_unit: AtomicBool::new(false),
        }
    }

    pub fn architecture(&self) -> whyhang_target::arch::Architecture {
        self.file.architecture()
    }

    /// Whether any answer so far may depend on a `.dwo` or `.dwp` file, found or not.
    pub(crate) fn has_met_split_unit(&self) -> bool {
        self.has_met_split_unit.load(Relaxed)
    }

    fn dwarf(&self) -> Dwarf<'_> {
        (self.sections).borrow_with_sup(self.supplementary.as_ref(), slice)
    }

    /// The frames at each of `addresses`, which are sorted. Those without any are left out.
    pub fn frames(&self, addresses: &[u64]) -> HashMap<u64, Vec<DebugFrame>> {
        let dwarf = self.dwarf();
        let by_unit = self.group_by_unit(&dwarf, addresses);
        let frames = threads::filter_map(by_unit, |(offset, addresses)| {
            let unit = units::read_unit(&dwarf, offset.0)?;
            let frames = self.frames_in(unit.unit_ref(&dwarf), &addresses);
            Some(addresses.into_iter().zip(frames))
        });
        frames.into_iter().flatten().collect()
    }

    fn frames_in(&self, unit: Unit, addresses: &[u64]) -> Vec<Vec<DebugFrame>> {
        // A split unit has the functions; the lines stay with its skeleton.
        let chains = self.with_split_unit(unit, |split| self.inline_chains(split, addresses));
        let chains = chains.unwrap_or_else(|| self.inline_chains(unit, addresses));
        let frames = chains.into_iter().zip(lines::lines_at(unit, addresses));
        let frames = frames.map(|(chain, innermost)| {
            // A function's line is where it calls the next one.
            let calls = chain.iter().skip(1).map(|function| function.called_at);
            let positions: Vec<_> = calls.chain([innermost]).collect();
            let mut names = chain.into_iter().map(|function| function.name);
            let frame = |position: Option<_>| DebugFrame {
                name: names.next().unwrap_or_default(),
                source: position.and_then(|position| lines::source_line(unit, position)),
            };
            positions.into_iter().map(frame).collect()
        });
        frames.collect()
    }
}

fn slice(data: &SectionData) -> Slice<'_> {
    EndianSlice::new(data, LittleEndian)
}

/// All that [`DebugInfo::frames`] and [`DebugInfo::layout`] read of a file.
pub(crate) fn stored_sections(file: &Elf) -> impl Iterator<Item = StoredSection<'_>> {
    (WANTED_SECTIONS.iter()).filter_map(|id| StoredSection::find(file, id.name()))
}

/// Unpacks the wanted sections in parallel, and hands them out as gimli asks for them.
fn loader(
    file: &Arc<Elf>,
    name: fn(SectionId) -> Option<&'static str>,
) -> impl FnMut(SectionId) -> gimli::Result<SectionData> {
    let load = move |&id: &SectionId| Some((id, SectionData::load(file, name(id)?)?));
    let is_compressed = |&id: &&SectionId| {
        name(*id).is_some_and(|it| StoredSection::find(file, it).is_some_and(|it| it.is_compressed))
    };
    let (compressed, plain): (Vec<_>, Vec<_>) = WANTED_SECTIONS.iter().partition(is_compressed);
    let mut sections: HashMap<_, _> = plain.into_iter().filter_map(load).collect();
    sections.extend(threads::filter_map(compressed, load));
    // A package's index has to find every section that it mentions.
    let is_package = sections.contains_key(&SectionId::DebugCuIndex);
    move |id| {
        let other = || load(&id).map(|(_, data)| data);
        let data = sections.remove(&id).or_else(|| is_package.then(other)?);
        Ok(data.unwrap_or_default())
    }
}

fn text(bytes: Slice) -> String {
    const MAX_TEXT_BYTES: usize = 64 << 10;
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned()
}

/// The linker moves the code that it discards to address 0, over whatever really is there.
fn is_discarded(start: u64) -> bool {
    start == 0
}

/// The indexes of those of the sorted `addresses` that lie in `range`.
fn covered(addresses: &[u64], range: gimli::Range) -> std::ops::Range<usize> {
    if is_discarded(range.begin) {
        return 0..0;
    }
    let first = addresses.partition_point(|&address| address < range.begin);
    first..first + addresses[first..].partition_point(|&address| address < range.end)
}
