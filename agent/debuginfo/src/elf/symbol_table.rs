//! A binary's ELF symbols, by address and by name.

use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{GnuHashTable, HashTable, SectionHeader, Sym};
use whyhang_target::sync::lock;

use super::{Elf, SectionData, debug_files};

/// aarch64's vDSO gives it no type.
const SIGNAL_RETURN: &str = "__kernel_rt_sigreturn";

pub struct SymbolTable {
    tables: Vec<SymbolSection>,
    /// Functions as (address, table, index), sorted.
    by_address: OnceLock<Vec<(u64, u32, u32)>>,
    by_name: Mutex<HashMap<String, Option<u64>>>,
    is_fortran: OnceLock<bool>,
}

struct SymbolSection {
    symbols: SectionData,
    strings: SectionData,
    /// The loader's index of the exported symbols.
    gnu_hash: Option<SectionData>,
}

#[derive(Clone, Copy)]
pub struct FunctionSymbol<'a> {
    pub start: u64,
    pub size: u64,
    pub name: &'a [u8],
}

impl SymbolTable {
    pub fn new(elf: &Arc<Elf>, debug_file: &Arc<Elf>) -> Self {
        let full = SymbolSection::of_section(debug_file, ".symtab")
            .or(SymbolSection::of_section(elf, ".symtab"));
        let tables = full.map(|full| vec![full]).unwrap_or_else(|| {
            let embedded = debug_files::embedded_symbols(elf);
            let embedded = embedded.and_then(|elf| SymbolSection::of_section(&elf, ".symtab"));
            let exported = SymbolSection::of_section(elf, ".dynsym")
                .or_else(|| SymbolSection::of_dynamic(elf));
            embedded.into_iter().chain(exported).collect()
        });
        Self {
            tables,
            by_address: OnceLock::new(),
            by_name: Mutex::default(),
            is_fortran: OnceLock::new(),
        }
    }

    /// The function that holds `address`. Stripped code between two symbols belongs to neither.
    pub fn function(&self, address: u64) -> Option<FunctionSymbol<'_>> {
        let functions = self.by_address.get_or_init(|| self.sort_functions());
        let before = &functions[..functions.partition_point(|&(start, ..)| start <= address)];
        let start = before.last()?.0;
        let aliases = before.iter().rev().take_while(|alias| alias.0 == start);
        let (symbol, name) = aliases
            .map(|&(_, table, index)| {
                let table = &self.tables[table as usize];
                let symbol = &table.symbols()[index as usize];
                (symbol, table.name(symbol))
            })
            .filter(|(symbol, _)| address - start < symbol.st_size(Le).max(1))
            .min_by_key(|(symbol, name)| {
                // The alias that a programmer would have written, or MPI's unmistakable one.
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                let is_mpi = name.starts_with(b"PMPI_");
                (!is_mpi, symbol.is_local(), underscores, name.len(), *name)
            })?;
        let size = symbol.st_size(Le);
        Some(FunctionSymbol { start, size, name })
    }

    /// The link-time address of a variable or function.
    pub fn address(&self, name: &str) -> Option<u64> {
        let mut known = lock(&self.by_name);
        if let Some(&address) = known.get(name) {
            return address;
        }
        let found = self.tables.iter().find_map(|table| table.find(name));
        *(known.entry(name.to_owned())).or_insert(found.map(|symbol| symbol.st_value(Le)))
    }

    /// The functions whose symbol has `part` in it, without those that only choose another.
    pub fn functions_with<'a>(&'a self, part: &'a str) -> impl Iterator<Item = FunctionSymbol<'a>> {
        let finder = memchr::memmem::Finder::new(part);
        let symbols = (self.tables.iter())
            .flat_map(|table| table.symbols().iter().map(move |symbol| (table, symbol)));
        symbols
            .filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(Le))
            .map(|(table, symbol)| FunctionSymbol {
                start: symbol.st_value(Le),
                size: symbol.st_size(Le),
                name: table.name(symbol),
            })
            .filter(move |function| finder.find(function.name).is_some())
    }

    /// Whether a Fortran compiler had a part in the binary.
    pub fn is_fortran(&self) -> bool {
        const RUNTIMES: [&[u8]; 4] = [b"_gfortran_", b"_FortranA", b"for_set_", b"MAIN__"];
        *self.is_fortran.get_or_init(|| {
            self.tables.iter().any(|table| {
                let mut names = table.symbols().iter().map(|symbol| table.tail(symbol));
                names.any(|name| RUNTIMES.iter().any(|prefix| name.starts_with(prefix)))
            })
        })
    }

    fn sort_functions(&self) -> Vec<(u64, u32, u32)> {
        let mut functions = Vec::new();
        for (table, number) in self.tables.iter().zip(0..) {
            for (symbol, index) in table.symbols().iter().zip(0..) {
                let is_code = match symbol.st_type() {
                    elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                    elf::STT_NOTYPE if !symbol.is_local() => {
                        table.name(symbol) == SIGNAL_RETURN.as_bytes()
                    }
                    _ => false,
                };
                if is_code && !symbol.is_undefined(Le) {
                    functions.push((symbol.st_value(Le), number, index));
                }
            }
        }
        functions.sort_unstable();
        functions
    }
}

impl SymbolSection {
    /// Mangled names reach tens of kilobytes in heavy template code.
    const MAX_NAME_BYTES: usize = 64 << 10;

    fn of_section(elf: &Arc<Elf>, name: &str) -> Option<Self> {
        let section = elf.section(name)?;
        let strings = elf.file_range(elf.section_at(section.sh_link(Le))?)?;
        let gnu_hash = elf.section(".gnu.hash").filter(|_| name == ".dynsym");
        let gnu_hash = gnu_hash.and_then(|section| elf.file_range(section));
        Some(Self {
            gnu_hash: gnu_hash.map(|range| SectionData::InFile(Arc::clone(elf), range)),
            symbols: SectionData::InFile(Arc::clone(elf), elf.file_range(section)?),
            strings: SectionData::InFile(Arc::clone(elf), strings),
        })
    }

    /// Finds the exported symbols as the loader does, for a binary without a section table.
    fn of_dynamic(elf: &Arc<Elf>) -> Option<Self> {
        let range = |tag| {
            let (_, address) = elf.dynamic(tag)?;
            elf.range_at(address.checked_sub(elf.relocated_by).unwrap_or(address))
        };
        let bytes = |tag| elf.bytes().get(range(tag)?);
        let count = match bytes(elf::DT_GNU_HASH) {
            Some(hash) => {
                (GnuHashTable::<FileHeader64<Le>>::parse(Le, hash).ok()?).symbol_table_length(Le)?
            }
            None => (HashTable::<FileHeader64<Le>>::parse(Le, bytes(elf::DT_HASH)?).ok()?)
                .symbol_table_length(),
        };
        let mut symbols = range(elf::DT_SYMTAB)?;
        let length = count as usize * size_of::<Sym64<Le>>();
        symbols.end = symbols.end.min(symbols.start + length);
        Some(Self {
            gnu_hash: None,
            symbols: SectionData::InFile(Arc::clone(elf), symbols),
            strings: SectionData::InFile(Arc::clone(elf), range(elf::DT_STRTAB)?),
        })
    }

    fn symbols(&self) -> &[Sym64<Le>] {
        object::pod::slice_from_all_bytes(&self.symbols).unwrap_or_default()
    }

    /// The string table from the symbol's name on.
    fn tail(&self, symbol: &Sym64<Le>) -> &[u8] {
        let tail = self.strings.get(symbol.st_name(Le) as usize..);
        tail.unwrap_or_default()
    }

    /// Without the version that follows an `@`.
    fn name(&self, symbol: &Sym64<Le>) -> &[u8] {
        let tail = self.tail(symbol);
        let tail = &tail[..tail.len().min(Self::MAX_NAME_BYTES)];
        &tail[..memchr::memchr2(0, b'@', tail).unwrap_or(tail.len())]
    }

    /// The first definition of `name`.
    fn find(&self, name: &str) -> Option<&Sym64<Le>> {
        let (strings, name) = (&*self.strings, name.as_bytes());
        let candidates = self.candidates(name).unwrap_or([self.symbols(), &[]]);
        candidates.into_iter().flatten().find(|symbol| {
            let tail = strings.get(symbol.st_name(Le) as usize..);
            // The length rules out most names, and is quicker to compare.
            tail.is_some_and(|it| {
                matches!(it.get(name.len()), Some(0 | b'@')) && it.starts_with(name)
            }) && !symbol.is_undefined(Le)
        })
    }

    /// The symbols that the index leaves out, and those in the bucket of `name`.
    fn candidates(&self, name: &[u8]) -> Option<[&[Sym64<Le>]; 2]> {
        let words = self.gnu_hash.as_ref()?.as_chunks().0;
        let word = |at: usize| Some(u32::from_le_bytes(*words.get(at)?) as usize);
        let (buckets, first_indexed, filter_words) = (word(0)?, word(1)?, word(2)?);
        let (all, buckets_at) = (self.symbols(), 4 + 2 * filter_words);
        let bucket = (elf::gnu_hash(name) as usize).checked_rem(buckets)?;
        let chain = match word(buckets_at + bucket)? {
            0 => &[],
            first => {
                let chain =
                    words.get(buckets_at + buckets + first.checked_sub(first_indexed)?..)?;
                all.get(first..=first + chain.iter().position(|hash| hash[0] & 1 != 0)?)?
            }
        };
        Some([all.get(..first_indexed)?, chain])
    }
}

#[cfg(test)]
mod tests {
    use whyhang_model::Pid;
    use whyhang_target::process::maps::Maps;

    use super::*;

    #[test]
    fn the_loaders_index_finds_what_a_search_of_all_symbols_finds() {
        let maps = Maps::read(Pid(std::process::id() as i32), Arc::new).unwrap();
        let libc = maps.code().find(|(_, it)| it.name().starts_with("libc.so"));
        let libc = Arc::new(Elf::open(&libc.unwrap().1.path).unwrap().0);
        let [indexed, mut plain] =
            [(); 2].map(|()| SymbolSection::of_section(&libc, ".dynsym").unwrap());
        plain.gnu_hash = None;
        let names = plain.symbols().iter().step_by(7);
        let names = names.map(|it| str::from_utf8(plain.name(it)).unwrap());
        for name in names.chain(["read", "rea", "memcpy", "MPI_Init"]) {
            assert!(indexed.candidates(name.as_bytes()).unwrap()[1].len() < 50);
            let [one, other] = [&indexed, &plain].map(|it| it.find(name).map(|it| it.st_value(Le)));
            assert_eq!(one, other, "{name}");
        }
        assert!(indexed.find("read").is_some() && indexed.find("rea").is_none());
    }
}
