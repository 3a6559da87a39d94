//! The places from which one library calls a function of another. A breakpoint there sees only
//! that library's calls, and leaves the program's own alone.

use std::rc::Rc;

use object::LittleEndian as Le;
use object::read::elf::SectionHeader;
use whyhang_debuginfo::arch::operations;
use whyhang_debuginfo::binary::Binary;
use whyhang_debuginfo::elf::Imports;

use super::SourceIndex;

pub const LINKAGE_TABLES: [&str; 3] = [".plt", ".plt.sec", ".plt.got"];
/// Each costs every step some system calls. An import with more calls is not followed.
const MAX_CALLS: usize = 64;

impl SourceIndex {
    /// Link-time addresses, at which the arguments are in place. Unless `may_read_code`, only the
    /// library's linkage tables are read.
    pub fn calls_of_import(
        &self,
        binary: &Binary,
        name: &'static str,
        may_read_code: bool,
    ) -> Rc<[u64]> {
        let mut known = self.import_calls.borrow_mut();
        let calls = known.entry((binary.id, name));
        Rc::clone(calls.or_insert_with(|| search(binary, name, may_read_code).into()))
    }
}

fn search(binary: &Binary, name: &str, may_read_code: bool) -> Vec<u64> {
    let (elf, slots) = (&binary.elf, Imports::of(&binary.elf).slots_of(name));
    let section = |name| Some((elf.section_bytes(name)?, elf.section(name)?.sh_addr(Le)));
    let wanted = |(address, slot)| slots.contains(&slot).then_some(address);
    let tables = LINKAGE_TABLES.into_iter().filter_map(section);
    let stubs =
        tables.flat_map(|(bytes, start)| operations::stubs(elf.architecture(), bytes, start));
    let mut calls = Vec::from_iter(stubs.filter_map(wanted));
    if calls.is_empty()
        && !slots.is_empty()
        && let Some((code, start)) = section(".text").filter(|_| may_read_code)
    {
        calls.extend(
            operations::slot_calls(elf.architecture(), code, start)
                .into_iter()
                .filter_map(wanted),
        );
    }
    match calls.len() > MAX_CALLS {
        true => Vec::new(),
        false => calls,
    }
}
