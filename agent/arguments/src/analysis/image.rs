//! What the analysis needs to know of a binary.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use object::LittleEndian as Le;
use object::elf;
use object::read::elf::{ProgramHeader, SectionHeader};
use whyhang_branches::machine_code::{Callee, Imports, stub_slot};
use whyhang_debuginfo::binary::Binary;
use whyhang_target::arch::Registers;
use whyhang_target::memory::Copies;

use crate::arch::{self, Convention};

/// Imported functions that certainly never return. A final `*` matches any ending.
const FINAL_CALLS: &str = "abort exit _exit __assert_fail __stack_chk_fail __cxa_throw \
    __cxa_rethrow __cxa_throw_bad_* _Unwind_Resume _ZSt9terminatev _gfortran_stop_* \
    _gfortran_error_stop_* _gfortran_os_error* _gfortran_runtime_error*";
const RETURNING_TWICE: [&str; 3] = ["setjmp", "vfork", "getcontext"];
const THREAD_STARTERS: [&str; 3] = ["pthread_create", "thrd_create", "_M_start_thread"];

/// Its addresses are link-time addresses.
pub struct Image {
    pub binary: Arc<Binary>,
    pub convention: &'static Convention,
    read_only: Vec<Range<u64>>,
    imports: OnceLock<Imports>,
    starts_threads: OnceLock<bool>,
    has_second_returns: OnceLock<bool>,
}

impl Image {
    pub fn new(binary: Arc<Binary>) -> Self {
        let loaded = binary.elf.segments(elf::PT_LOAD);
        let read_only = (loaded.filter(|it| !it.p_flags(Le).contains(elf::PF_W)))
            .chain(binary.elf.segments(elf::PT_GNU_RELRO))
            .map(|it| (it.p_vaddr(Le), it.p_memsz(Le)))
            .chain((binary.elf.section(".got")).map(|it| (it.sh_addr(Le), it.sh_size(Le))))
            .map(|(start, length)| start..start.saturating_add(length));
        Self {
            read_only: read_only.collect(),
            convention: Convention::of(&binary.elf),
            binary,
            imports: OnceLock::new(),
            starts_threads: OnceLock::new(),
            has_second_returns: OnceLock::new(),
        }
    }

    /// Whether nothing writes there once the binary is loaded.
    pub fn is_read_only(&self, address: u64) -> bool {
        self.read_only.iter().any(|range| range.contains(&address))
    }

    pub fn is_padding(&self, code: &Range<u64>) -> bool {
        (self.convention.is_padding)(arch::bytes_of(&self.binary.elf, code))
    }

    /// The function around `address`, or the hot or cold part of one. Unwind rules give it even in
    /// a stripped binary.
    pub fn part_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.binary.unwind_rule(address)?.function.clone())
    }

    /// Whether a function begins here. A cold part begins with its function's frame on the stack.
    pub fn is_entry(&self, address: u64) -> bool {
        self.binary.unwind_rule(address).is_some_and(|rule| {
            let frame = rule.cfa(
                &Registers::unknown(self.convention.architecture).with_frame(0, 0),
                &Copies::default(),
            );
            rule.function.start == address
                && frame == Some(self.convention.return_address_bytes as u64)
        })
    }

    /// The pointer through which the code at `address` jumps at once, as the stubs of imports do.
    pub fn stub_slot(&self, address: u64) -> Option<u64> {
        stub_slot(&self.binary.elf, address)
    }

    /// Whether a pointer to `address` is an import that the loader has yet to bind.
    pub fn is_unbound(&self, address: u64) -> bool {
        (self.binary.elf.section(".plt"))
            .is_some_and(|it| address.wrapping_sub(it.sh_addr(Le)) < it.sh_size(Le))
    }

    fn import(&self, callee: Callee) -> Option<Cow<'_, str>> {
        let slot = match callee {
            Callee::Direct(address) => self.stub_slot(address)?,
            Callee::Slot(slot) => slot,
            Callee::Unknown => return None,
        };
        (self.imports.get_or_init(|| Imports::of(&self.binary.elf))).name(slot)
    }

    pub fn never_returns(&self, callee: Callee) -> bool {
        self.import(callee).is_some_and(|name| {
            let is_listed = |entry: &str| match entry.strip_suffix('*') {
                Some(start) => name.starts_with(start),
                None => name == entry,
            };
            FINAL_CALLS.split(' ').any(is_listed)
                || (name.starts_with("_ZSt") && name.contains("__throw_"))
        })
    }

    /// Such a call may return again after later code has changed the frame.
    pub fn returns_twice(&self, callee: Callee) -> bool {
        let is_listed = |name: Cow<str>| RETURNING_TWICE.iter().any(|end| name.ends_with(end));
        *(self.has_second_returns).get_or_init(|| self.may_import(&RETURNING_TWICE))
            && self.import(callee).is_some_and(is_listed)
    }

    pub fn starts_threads(&self) -> bool {
        *(self.starts_threads).get_or_init(|| self.may_import(&THREAD_STARTERS))
    }

    fn may_import(&self, parts: &[&str]) -> bool {
        let names = self.binary.elf.section_bytes(".dynstr").unwrap_or_default();
        (parts.iter()).any(|part| memchr::memmem::find(names, part.as_bytes()).is_some())
    }
}
