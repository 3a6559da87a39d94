//! Types, and the attributes of objects, as far as they are found without running code.

use whyhang_target::memory::Memory;

use super::objects::{ObjectReader, Table};

/// Offsets from the end of a type's header.
const TYPE_NAME: u64 = 8;
const TYPE_SIZE: u64 = 16;
const TYPE_FLAGS: u64 = 152;
const TYPE_DICT: u64 = 248;
const TYPE_DESCRIPTOR_GET: u64 = 256;
const TYPE_DESCRIPTOR_SET: u64 = 264;
const TYPE_DICT_OFFSET: u64 = 272;
const TYPE_MRO: u64 = 328;

const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_DICT: u64 = 1 << 4;
pub const IS_HEAP_TYPE: u64 = 1 << 9;
pub const IS_INT: u64 = 1 << 24;
pub const IS_LIST: u64 = 1 << 25;
pub const IS_TUPLE: u64 = 1 << 26;
pub const IS_BYTES: u64 = 1 << 27;
pub const IS_STR: u64 = 1 << 28;
pub const IS_DICT: u64 = 1 << 29;
pub const IS_EXCEPTION: u64 = 1 << 30;
pub const IS_TYPE: u64 = 1 << 31;

/// In a `PyMemberDef`, the type of a member of `__slots__`.
const OBJECT_MEMBER: i32 = 16;
const MAX_BASES: usize = 64;
const MAX_ATTRIBUTES: u64 = 4096;

impl<M: Memory> ObjectReader<'_, M> {
    pub fn flags(&self, class: u64) -> Option<u64> {
        self.word(class, self.layout.header + TYPE_FLAGS)
    }

    /// Where the name of a type is.
    pub fn type_name(&self, class: u64) -> Option<u64> {
        self.word(class, self.layout.header + TYPE_NAME)
    }

    /// None also for a property, or whatever else would have to be called.
    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        let (class, header) = (self.type_of(object)?, self.layout.header);
        let has = |member, slot| Some(self.word(self.type_of(member)?, header + slot)? != 0);
        let plain = |member| (!has(member, TYPE_DESCRIPTOR_GET)?).then_some(member);
        if self.flags(class)? & IS_TYPE != 0 {
            return plain(self.class_member(object, name, 0)?);
        }
        if (self.class_member(class, "__getattribute__", IS_HEAP_TYPE)).is_some() {
            return None;
        }
        match self.class_member(class, name, 0) {
            Some(member) if has(member, TYPE_DESCRIPTOR_SET)? => self.slot(object, member),
            member => {
                let own = self.own_table(object, class);
                (own.and_then(|it| self.lookup_in(it, name))).or_else(|| plain(member?))
            }
        }
    }

    /// The names and values of those in its `__dict__` and its `__slots__`.
    pub fn own_attributes(&self, object: u64) -> Option<Vec<(String, u64)>> {
        let (class, header) = (self.type_of(object)?, self.layout.header);
        let pairs = |table: Option<Table>| self.pairs(table?, MAX_ATTRIBUTES);
        let mut all = Vec::new();
        let bases = self.tuple(self.word(class, header + TYPE_MRO)?)?;
        for &base in bases.iter().take(MAX_BASES).rev() {
            if self.flags(base)? & IS_HEAP_TYPE != 0 {
                let members = pairs(self.table_of(self.word(base, header + TYPE_DICT)?))?;
                let slot = |(name, member)| Some((name, self.slot(object, member)?));
                all.extend(members.into_iter().filter_map(slot));
            }
        }
        all.extend(pairs(self.own_table(object, class)).unwrap_or_default());
        let named = |(name, value)| {
            (self.type_of(name)? == self.interpreter.str_type).then_some(())?;
            Some((self.text(name)?, value))
        };
        Some(all.into_iter().filter_map(named).collect())
    }

    /// The class itself comes first.
    pub fn bases(&self, class: u64) -> Option<impl Iterator<Item = u64>> {
        let all = self.tuple(self.word(class, self.layout.header + TYPE_MRO)?)?;
        Some(all.into_iter().take(MAX_BASES))
    }

    /// In those of the class and its bases that have these flags.
    pub fn class_member(&self, class: u64, name: &str, flags: u64) -> Option<u64> {
        let header = self.layout.header;
        self.bases(class)?.find_map(|base| {
            (self.flags(base)? & flags == flags).then_some(())?;
            let member = self.lookup(self.word(base, header + TYPE_DICT)?, name)?;
            // Types that are written in C list their own functions so.
            let is_wrapper = self.name_of(self.type_of(member)?)? == "wrapper_descriptor";
            (flags == 0 || !is_wrapper).then_some(member)
        })
    }

    /// A member of `__slots__`, or a field of a named tuple.
    fn slot(&self, object: u64, descriptor: u64) -> Option<u64> {
        let header = self.layout.header;
        match &*self.name_of(self.type_of(descriptor)?)? {
            "member_descriptor" => {
                let member = self.word(descriptor, header + 24)?;
                (self.int(member, 8)? == OBJECT_MEMBER).then_some(())?;
                self.pointer(object, self.word(member, 16)?)
            }
            "_tuplegetter" => {
                let index = self.word(descriptor, header)?;
                self.tuple(object)?.get(index as usize).copied()
            }
            _ => None,
        }
    }

    /// From 3.11 on, most objects have only an array of values, whose keys their class keeps.
    fn own_table(&self, object: u64, class: u64) -> Option<Table> {
        let table_of = |dictionary| {
            (self.type_of(dictionary)? == self.interpreter.dict_type).then_some(())?;
            self.table_of(dictionary)
        };
        let (layout, flags) = (self.layout, self.flags(class)?);
        if layout.minor < 11 || flags & HAS_MANAGED_DICT == 0 {
            let offset = self.pointer(class, layout.header + TYPE_DICT_OFFSET)?;
            return table_of(self.word(object, offset)?);
        }
        let before = |words: u64| self.word(object.checked_sub(8 * words)?, 0);
        let dictionary = before(if layout.free_threaded { 1 } else { 3 })?;
        let values = match layout.minor {
            11 => before(4).filter(|&values| values != 0),
            12 => (dictionary & 1 == 1).then(|| dictionary.wrapping_add(1)),
            _ => {
                let values = object.checked_add(self.word(class, layout.header + TYPE_SIZE)?)?;
                let is_valid = || self.field(values, 3).is_some_and(|[valid]| valid != 0);
                (flags & HAS_INLINE_VALUES != 0 && is_valid()).then_some(values)
            }
        };
        let Some(values) = values else {
            return table_of(dictionary);
        };
        let shared_keys = layout.header + if layout.minor == 11 { 856 } else { 864 };
        let keys = self.word(class, shared_keys)?;
        Some(Table { keys, values })
    }
}
