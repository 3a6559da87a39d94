//! The names of the functions that a binary takes from others.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::CStr;

use object::LittleEndian as Le;
use object::elf::{Rela64, Sym64};
use object::pod::slice_from_all_bytes;

use super::Elf;

/// The relocations name them even where the loader has not yet bound them.
#[derive(Default)]
pub struct Imports {
    /// For each slot, where its name begins in `strings`.
    slots: HashMap<u64, u32>,
    strings: Vec<u8>,
}

impl Imports {
    pub fn of(elf: &Elf) -> Self {
        let section = |name| elf.section_bytes(name).unwrap_or_default();
        let symbols: &[Sym64<Le>] = slice_from_all_bytes(section(".dynsym")).unwrap_or_default();
        let table = |name| slice_from_all_bytes::<Rela64<Le>>(section(name)).unwrap_or_default();
        let named = |relocation: &Rela64<Le>| {
            let index = Some(relocation.r_sym(Le, false)).filter(|&index| index != 0)?;
            let name = symbols.get(index as usize)?.st_name.get(Le);
            Some((relocation.r_offset.get(Le), name))
        };
        let relocations = [".rela.plt", ".rela.dyn"].into_iter().flat_map(table);
        Self {
            slots: relocations.filter_map(named).collect(),
            strings: section(".dynstr").to_vec(),
        }
    }

    pub fn slots_of(&self, name: &str) -> Vec<u64> {
        let slots = self.slots.keys().copied();
        slots
            .filter(|&slot| self.name(slot).is_some_and(|it| it == name))
            .collect()
    }

    pub fn name(&self, slot: u64) -> Option<Cow<'_, str>> {
        let tail = self.strings.get(*self.slots.get(&slot)? as usize..)?;
        Some(CStr::from_bytes_until_nul(tail).ok()?.to_string_lossy())
    }
}
