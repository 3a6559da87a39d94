//! A cubin as the driver has relocated it.

use std::collections::BTreeMap;

use whyhang_model::ModuleId;
use xxhash_rust::xxh3::Xxh3;

use super::sections::{Section, Sections, TableRow};

pub const INSTRUCTION_BYTES: u64 = 16;

const SHT_SYMTAB: u32 = 2;
const SHT_RELA: u32 = 4;
const SHT_REL: u32 = 9;
const SHF_EXECINSTR: u64 = 4;
const STT_FUNC: u16 = 2;
const SYMBOL_BYTES: usize = 24;
/// With the code, these decide what an address is called.
const NAMING_SECTIONS: [&[u8]; 4] = [b".strtab", b".debug_line", b".debug_str", b".debug_info"];

pub struct Cubin<'a>(Sections<'a>);

struct Symbol {
    name: u32,
    section: u16,
    start: u64,
    size: u64,
}

impl<'a> Cubin<'a> {
    pub fn parse(image: &'a [u8]) -> Option<Self> {
        Sections::parse(image).map(Self)
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.0.file
    }

    /// The sections of code, with their addresses. cuda-gdb goes by the symbols, so only those are
    /// sure to be relocated. A function that the driver has not needed yet stays at 0.
    pub fn loaded_code(&self) -> impl Iterator<Item = Section> {
        let mut starts = BTreeMap::new();
        for function in self.function_symbols() {
            let start = starts.entry(function.section).or_insert(function.start);
            *start = function.start.min(*start);
        }
        starts.into_iter().filter_map(|(index, address)| {
            let section = self.0.get(index.into())?;
            let is_loaded = is_code(&section) && address != 0 && self.0.bytes(&section).is_some();
            is_loaded.then_some(Section { address, ..section })
        })
    }

    /// A digest that leaves out whatever relocation changes, so it is equal in all processes.
    pub fn id(&self) -> ModuleId {
        // Sections that overlap must not multiply the work.
        let mut budget = self.0.file.len();
        let mut content = |section: &Section| {
            let bytes = self.0.bytes(section).filter(|bytes| bytes.len() <= budget);
            budget -= bytes.map_or(0, <[u8]>::len);
            bytes.unwrap_or_default()
        };
        let mut relocated = BTreeMap::<u32, Vec<usize>>::new();
        for (_, section) in self.0.iter() {
            let row_size = match section.kind {
                SHT_RELA => 24,
                SHT_REL => 16,
                _ => continue,
            };
            let rows = content(&section).chunks_exact(row_size);
            let offsets = relocated.entry(section.info).or_default();
            offsets.extend(rows.map(|row| TableRow(row).u64(0) as usize));
        }
        let mut digest = Xxh3::new();
        for (index, section) in self.0.iter() {
            let width = match is_code(&section) {
                true => INSTRUCTION_BYTES as usize,
                false if NAMING_SECTIONS.contains(&self.0.name(&section)) => size_of::<u64>(),
                false => continue,
            };
            digest.update(&section.offset.to_le_bytes());
            let (bytes, mut done) = (content(&section), 0);
            let mut holes = relocated.remove(&index).unwrap_or_default();
            holes.sort_unstable();
            for hole in holes.into_iter().chain([bytes.len()]) {
                digest.update(bytes.get(done..hole).unwrap_or_default());
                done = hole.saturating_add(width);
            }
        }
        ModuleId(digest.digest())
    }

    /// The symbol of each of the sorted `addresses`. A kernel's symbol encloses those of its own
    /// copies of its callees, so the smallest one counts.
    pub fn functions(&self, addresses: &[u64]) -> Vec<Option<String>> {
        let mut best = vec![None; addresses.len()];
        for Symbol {
            name, start, size, ..
        } in self.function_symbols()
        {
            let first = addresses.partition_point(|&address| address < start);
            let count = addresses[first..].partition_point(|&address| address - start < size);
            for best in &mut best[first..][..count] {
                *best = Some(best.unwrap_or((size, name)).min((size, name)));
            }
        }
        let table = self.symbol_table();
        let name = |best: Option<(u64, u32)>| {
            let name = self.0.string(table?.link, best?.1.into());
            (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
        };
        best.into_iter().map(name).collect()
    }

    fn symbol_table(&self) -> Option<Section> {
        let mut sections = self.0.iter().map(|(_, section)| section);
        sections.find(|section| section.kind == SHT_SYMTAB)
    }

    fn function_symbols(&self) -> impl Iterator<Item = Symbol> {
        let bytes = self.symbol_table().and_then(|table| self.0.bytes(&table));
        let rows = bytes
            .unwrap_or_default()
            .chunks_exact(SYMBOL_BYTES)
            .map(TableRow);
        rows.filter(|row| row.u16(4) & 15 == STT_FUNC)
            .map(|row| Symbol {
                name: row.u32(0),
                section: row.u16(6),
                start: row.u64(8),
                size: row.u64(16),
            })
    }
}

fn is_code(section: &Section) -> bool {
    section.flags & SHF_EXECINSTR != 0
}

/// Whether `code` starts with an unconditional `BAR.SYNC` or `BAR.RED` of Volta or a later GPU.
/// `BAR.ARV` does not wait.
pub fn is_barrier(code: &[u8]) -> bool {
    let (low, high) = (TableRow(code).u64(0), TableRow(code).u64(8));
    let (opcode, predicate, mode) = (low & 0x1ff, low >> 12 & 15, high >> 13 & 3);
    opcode == 0x11d && predicate == 7 && matches!(mode, 0 | 2)
}
