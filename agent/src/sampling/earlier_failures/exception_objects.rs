//! The type and the message of a thrown object, by the Itanium C++ ABI. Nothing is run.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::demangle;
use whyhang_recorder_abi::layout::MESSAGE_BYTES;
use whyhang_target::memory::Memory;

use super::{arch, text_of};

const MAX_NAME_BYTES: usize = 1024;
const MAX_BASE_CLASSES: usize = 64;
/// After the two destructors in the virtual table of `std::exception`.
const WHAT: u64 = 16;
const STRING_TYPES: [&str; 2] = ["NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", "Ss"];

#[derive(Clone, Copy)]
pub struct ThrownObject {
    pub address: u64,
    pub type_info: u64,
}

impl ThrownObject {
    pub fn type_name(self, space: &AddressSpace) -> Option<String> {
        let mangled = mangled_name(space, self.type_info)?;
        if STRING_TYPES.contains(&&*mangled) {
            return Some("std::string".to_owned());
        }
        let readable = demangle::readable(&format!("_ZTS{mangled}"), false);
        let name = readable.strip_prefix("typeinfo name for ");
        Some(name.unwrap_or(&mangled).to_owned())
    }

    pub fn message(self, space: &AddressSpace) -> Option<String> {
        let memory = &space.memory;
        let text = match &*mangled_name(space, self.type_info)? {
            "i" => return Some(i32::from_le_bytes(memory.array(self.address)?).to_string()),
            "PKc" | "Pc" => memory.word(self.address)?,
            name if STRING_TYPES.contains(&name) => memory.word(self.address)?,
            _ => {
                // A class may have its own `what`, which has its text from anywhere.
                let base = self.base(space, "St9exception")?;
                let what = memory.word(memory.word(base)?.checked_add(WHAT)?)?;
                arch::result_of(space, what, base)?
            }
        };
        text_of(&memory.bytes(text, MESSAGE_BYTES))
    }

    /// Where its part of this class begins.
    fn base(self, space: &AddressSpace, class: &str) -> Option<u64> {
        let mut open = vec![self];
        for _ in 0..MAX_BASE_CLASSES {
            let part = open.pop()?;
            if mangled_name(space, part.type_info)? == class {
                return Some(part.address);
            }
            open.extend(part.direct_bases(space).unwrap_or_default());
        }
        None
    }

    fn direct_bases(self, space: &AddressSpace) -> Option<Vec<Self>> {
        const IS_VIRTUAL: u64 = 1;
        let word = |base: u64, offset: i64| space.memory.word(base.wrapping_add_signed(offset));
        let listed = |index: i64| {
            let flags = word(self.type_info, 32 + 16 * index)?;
            let offset = match flags as i64 >> 8 {
                slot if flags & IS_VIRTUAL != 0 => word(word(self.address, 0)?, slot)? as i64,
                offset => offset,
            };
            Some(Self {
                address: self.address.wrapping_add_signed(offset),
                type_info: word(self.type_info, 24 + 16 * index)?,
            })
        };
        // The type of the `type_info` itself says how it goes on.
        match &*mangled_name(space, word(word(self.type_info, 0)?, -8)?)? {
            "N10__cxxabiv120__si_class_type_infoE" => {
                let type_info = word(self.type_info, 16)?;
                Some(vec![Self { type_info, ..self }])
            }
            "N10__cxxabiv121__vmi_class_type_infoE" => {
                let count = (word(self.type_info, 16)? >> 32).min(MAX_BASE_CLASSES as u64);
                (0..count as i64).map(listed).collect()
            }
            _ => None,
        }
    }
}

/// GCC puts a star before the name of a type that is local to its file.
fn mangled_name(space: &AddressSpace, type_info: u64) -> Option<String> {
    let name = space.memory.word(type_info.checked_add(8)?)?;
    let name = text_of(&space.memory.bytes(name, MAX_NAME_BYTES))?;
    Some(name.trim_start_matches('*').to_owned())
}
