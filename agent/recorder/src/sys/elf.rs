//! The dynamic symbols and relocations of a loaded file.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};

use whyhang_recorder_arch::{self as arch, syscall};

use super::modules::LoadedModule;

const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;
const PROT_READ: usize = 1;
const PROT_WRITE: usize = 2;
const PROT_EXEC: usize = 4;

#[repr(C)]
#[derive(Clone, Copy)]
struct ElfSymbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

#[derive(Clone, Copy)]
pub struct Definition {
    pub address: usize,
    /// Not data, and not a function that the loader chooses by calling another.
    pub is_function: bool,
    /// Where the symbol has its value.
    field: usize,
}

/// A word that the loader fills with the address of a symbol.
pub struct Reference<'a> {
    pub name: &'a [u8],
    pub target: usize,
    slot: usize,
}

pub struct DynamicTables<'a> {
    module: &'a LoadedModule,
    symbols: usize,
    strings: usize,
}

fn read<T: Copy>(table: usize, index: usize) -> T {
    // SAFETY: this file follows the tables of a loaded file only as the loader itself does.
    unsafe { (table as *const T).add(index).read_unaligned() }
}

fn entry(module: &LoadedModule, tag: usize) -> Option<usize> {
    let dynamic = module.range_of(PT_DYNAMIC)?;
    (0..dynamic.len() / 16)
        .map(|index| read::<[usize; 2]>(dynamic.start, index))
        .take_while(|entry| entry[0] != 0)
        .find_map(|[found, value]| (found == tag).then_some(value))
}

/// glibc relocates these entries in place, unless they are read-only.
fn table(module: &LoadedModule, tag: usize) -> Option<usize> {
    let value = entry(module, tag)?;
    [value, value.wrapping_add(module.bias)]
        .into_iter()
        .find(|&address| module.contains(address))
}

impl<'a> DynamicTables<'a> {
    pub fn of(module: &'a LoadedModule) -> Option<Self> {
        Some(Self {
            module,
            symbols: table(module, DT_SYMTAB)?,
            strings: table(module, DT_STRTAB)?,
        })
    }

    fn name(&self, symbol: ElfSymbol) -> &'a [u8] {
        // SAFETY: a symbol's name is a C string in that table.
        unsafe { CStr::from_ptr((self.strings + symbol.name as usize) as *const c_char) }.to_bytes()
    }

    pub fn definition(&self, name: &[&str]) -> Option<Definition> {
        self.definitions(name).next()
    }

    /// One for each version of the symbol, whose name is given in parts.
    pub fn definitions(&self, name: &[&str]) -> impl Iterator<Item = Definition> {
        let bytes = || name.iter().flat_map(|part| part.bytes());
        let gnu = table(self.module, DT_GNU_HASH);
        let sysv = table(self.module, DT_HASH).filter(|_| gnu.is_none());
        let gnu = gnu.map(|table| gnu_chain(table, bytes()));
        let sysv = sysv.map(|table| sysv_chain(table, bytes()));
        let chain = gnu.into_iter().flatten().chain(sysv.into_iter().flatten());
        chain.filter_map(move |index| {
            let symbol: ElfSymbol = read(self.symbols, index);
            let is_it = symbol.section != 0 && self.name(symbol).iter().copied().eq(bytes());
            is_it.then(|| Definition {
                address: self.module.bias.wrapping_add(symbol.value),
                is_function: symbol.info & 0xf == STT_FUNC,
                field: self.symbols
                    + index * size_of::<ElfSymbol>()
                    + core::mem::offset_of!(ElfSymbol, value),
            })
        })
    }

    pub fn references(&self) -> impl Iterator<Item = Reference<'a>> {
        let relocations = |(start, size)| {
            let (start, size) = (table(self.module, start)?, entry(self.module, size)?);
            Some((0..size / 24).map(move |index| read::<[usize; 3]>(start, index)))
        };
        [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)]
            .into_iter()
            .filter_map(relocations)
            .flatten()
            .filter(|&[_, info, _]| arch::is_symbol_relocation(info as u32))
            .map(|[offset, info, _]| {
                let slot = self.module.bias.wrapping_add(offset);
                Reference {
                    name: self.name(read(self.symbols, info >> 32)),
                    target: read(slot, 0),
                    slot,
                }
            })
    }

    /// Afterwards, whatever the loader resolves to `definition` gets `address`.
    pub fn redefine(&self, definition: Definition, address: usize) -> Option<()> {
        self.overwrite(definition.field, address.wrapping_sub(self.module.bias))
    }

    pub fn rebind(&self, reference: &Reference, address: usize) -> Option<()> {
        self.overwrite(reference.slot, address)
    }

    fn overwrite(&self, place: usize, value: usize) -> Option<()> {
        let segment = self.module.segment_with(place)?;
        let size = arch::page_size();
        let page = place & !(size - 1);
        // The loader protects that part from the page of its start to its last whole page.
        let is_relro = (self.module.range_of(PT_GNU_RELRO)).is_some_and(|range| {
            (range.start & !(size - 1)..range.end & !(size - 1)).contains(&page)
        });
        let is_writable = segment.is_writable() && !is_relro;
        // Older linkers put code on the same page, which another thread may be running. So do
        // all on aarch64, where the page loses its check of branch targets.
        let access = PROT_READ | if segment.is_code() { PROT_EXEC } else { 0 };
        // SAFETY: the page loses no right, and gets back those that it had.
        let protect =
            |access| unsafe { syscall::invoke(syscall::MPROTECT, [page, size, access]) == 0 };
        let is_on_one_page = place - page <= size - size_of::<usize>();
        (is_on_one_page && (is_writable || protect(access | PROT_WRITE))).then_some(())?;
        // Whoever finds the new address must find what it leads to.
        arch::order_stores();
        // SAFETY: it is a word of these tables, or one that they name, and can now be written.
        unsafe { (place as *mut usize).write_unaligned(value) };
        if !is_writable {
            protect(access);
        }
        Some(())
    }
}

/// The indexes of the symbols that may have this name.
fn gnu_chain(table: usize, name: impl Iterator<Item = u8>) -> impl Iterator<Item = usize> {
    let hash = name.fold(5381u32, |hash, byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    });
    let word = move |index| read::<u32>(table, index) as usize;
    let (count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
    let first = (hash as usize)
        .checked_rem(count)
        .map(|bucket| word(buckets + bucket))
        .filter(|&index| index != 0 && index >= first_hashed);
    core::iter::successors(first, move |&index| {
        let is_last = word(buckets + count + index - first_hashed) & 1 != 0;
        (!is_last).then_some(index + 1)
    })
}

/// The same from System V's hash table.
fn sysv_chain(table: usize, name: impl Iterator<Item = u8>) -> impl Iterator<Item = usize> {
    let hash = name.fold(0u32, |hash, byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    let word = move |index| read::<u32>(table, index) as usize;
    let count = word(0);
    let link = move |at| Some(word(2 + at)).filter(|&index| index != 0);
    let first = (hash as usize).checked_rem(count).and_then(link);
    core::iter::successors(first, move |&index| link(count + index))
}
