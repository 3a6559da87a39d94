//! A binary's ELF symbols, by address and by name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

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
        *known.entry(name.to_owned()).or_insert_with(|| {
            self.tables.iter().find_map(|table| {
                let mut symbols = table.symbols().iter();
                let found = symbols.find(|s| !s.is_undefined(Le) && table.is_named(s, name))?;
                Some(found.st_value(Le))
            })
        })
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
                    elf::STT_NOTYPE if !symbol.is_local() => table.is_named(symbol, SIGNAL_RETURN),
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
        Some(Self {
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

    fn is_named(&self, symbol: &Sym64<Le>, name: &str) -> bool {
        let rest = self.tail(symbol).strip_prefix(name.as_bytes());
        matches!(rest, Some([0 | b'@', ..]))
    }
}
