//! Executables and libraries: each is opened and parsed once, however many ranks map it.

mod address;
mod catalog;
pub mod mpi_library;
mod provider;
pub mod role;

use std::collections::HashMap;
use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use address::BinaryAddress;
pub use catalog::{Catalog, LoadedFile};
pub use provider::Provider;
use whyhang_model::{Gap, Module, ModuleId};
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use crate::cache;
use crate::cfi::{Cfi, UnwindRule};
use crate::dwarf::{DebugFrame, DebugInfo};
use crate::elf::{Elf, FileLocation, SymbolTable, debug_files};

pub struct Binary {
    pub id: ModuleId,
    pub module: Module,
    /// Empty if nothing trustworthy could be read.
    pub elf: Arc<Elf>,
    /// Why the file itself was not read.
    pub gap: Option<Gap>,
    pub site: FileLocation,
    cfi: Cfi,
    debug_file: OnceLock<Arc<Elf>>,
    supplementary: OnceLock<Option<Arc<Elf>>>,
    debug_info: OnceLock<DebugInfo>,
    symbols: OnceLock<SymbolTable>,
    provider: OnceLock<Option<Provider>>,
    /// If it is an MPI library, its ABI and whether it is open source.
    mpi: OnceLock<Option<(mpi_library::Abi, bool)>>,
}

impl Binary {
    /// The file with the debug information: a separate one if there is one, else the binary.
    pub fn debug_file(&self) -> &Arc<Elf> {
        self.debug_file.get_or_init(|| {
            let (elf, site) = (Arc::clone(&self.elf), self.site.clone());
            let found = timeout::run(READ_TIMEOUT, move || debug_files::separate(&elf, &site));
            found.flatten().unwrap_or_else(|| Arc::clone(&self.elf))
        })
    }

    fn supplementary(&self) -> Option<&Arc<Elf>> {
        let find = || debug_files::supplementary(self.debug_file(), &self.site);
        self.supplementary.get_or_init(find).as_ref()
    }

    pub fn debug_info(&self) -> &DebugInfo {
        let load = || DebugInfo::of_files(self.debug_file(), self.supplementary(), &self.site);
        self.debug_info.get_or_init(load)
    }

    /// [`DebugInfo::frames`], from the cache as far as that saves time.
    pub fn frames(&self, addresses: &[u64]) -> HashMap<u64, Vec<DebugFrame>> {
        let folder = cache::folder().filter(|_| self.debug_info.get().is_none());
        let files = Vec::from_iter([self.debug_file()].into_iter().chain(self.supplementary()));
        cache::frames(folder, &files, addresses, || self.debug_info())
    }

    pub fn unwind_rule(&self, address: u64) -> Option<Arc<UnwindRule>> {
        self.cfi.rule_at(address, &self.elf, || self.debug_file())
    }

    /// The folders that the binary itself adds to the loader's search.
    pub fn run_path(&self) -> Vec<PathBuf> {
        let list = || {
            let (_, strings) = self.elf.dynamic(object::elf::DT_STRTAB)?;
            let (_, offset) = (self.elf.dynamic(object::elf::DT_RUNPATH))
                .or(self.elf.dynamic(object::elf::DT_RPATH))?;
            let list = CStr::from_bytes_until_nul(self.elf.bytes_at(strings.checked_add(offset)?));
            Some(list.ok()?.to_string_lossy().replace("${ORIGIN}", "$ORIGIN"))
        };
        let origin = self.site.folder().to_string_lossy();
        list().map_or(Vec::new(), |list| {
            std::env::split_paths(&list.replace("$ORIGIN", &origin)).collect()
        })
    }

    pub fn provider(&self) -> Option<Provider> {
        *self.provider.get_or_init(|| provider::of(self))
    }

    pub fn symbols(&self) -> &SymbolTable {
        (self.symbols).get_or_init(|| SymbolTable::new(&self.elf, self.debug_file()))
    }
}
