//! A dead process's memory: its core, and its binaries for the code and constants left out of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use whyhang_model::gap::BinaryReason;
use whyhang_model::{Gap, GapKind, ModuleId};
use whyhang_target::core_file::CoreFile;
use whyhang_target::memory::{Memory, read_in_pieces};
use whyhang_target::process::maps::{MappedFile, Maps};
use whyhang_target::sync::lock;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use super::mappings::{self, FirstPage, FirstPages};
use super::search::{CoreLocation, SearchPaths};
use crate::address_space::live::copy_image;
use crate::binary::{Binary, Catalog, LoadedFile};
use crate::elf::Elf;

pub struct CoreMemory {
    pub maps: Arc<Maps>,
    pub catalog: Arc<Catalog>,
    pub core: CoreFile,
    first_pages: FirstPages,
    search: SearchPaths,
    /// Of the binaries that were asked for, those that are missing, refused or in doubt.
    flawed: Mutex<BTreeMap<ModuleId, Gap>>,
}

impl CoreMemory {
    pub fn new(core: CoreFile, search: &SearchPaths, catalog: &Arc<Catalog>) -> Self {
        let (maps, first_pages) = mappings::read(&core, search, catalog);
        Self {
            maps: Arc::new(maps),
            catalog: Arc::clone(catalog),
            core,
            first_pages,
            search: search.clone(),
            flawed: Mutex::default(),
        }
    }

    pub fn binary(&self, file: &Arc<MappedFile>) -> Arc<Binary> {
        let binary = self.catalog.binary(file, || self.load(file));
        if let Some(gap) = &binary.gap {
            lock(&self.flawed).insert(binary.id, gap.clone());
        }
        binary
    }

    pub fn written(&self) -> Option<SystemTime> {
        self.core.metadata.modified().ok()
    }

    pub fn flawed_binaries(&self) -> BTreeMap<ModuleId, Gap> {
        lock(&self.flawed).clone()
    }

    pub fn executable(&self) -> Option<&FirstPage> {
        self.first_pages.values().find(|page| page.is_executable)
    }

    fn load(&self, file: &Arc<MappedFile>) -> LoadedFile {
        let page = self.first_pages.get(file);
        let found = page.cloned().map(|page| {
            let (search, wanted) = (self.search.clone(), Arc::clone(file));
            let core = CoreLocation {
                folder: self.core.path.with_file_name(""),
                written: self.core.metadata.modified().ok(),
            };
            let found = timeout::try_run(READ_TIMEOUT, move || search.load(&wanted, &page, &core));
            found.unwrap_or_else(|failure| {
                let path = file.path.to_string_lossy().into_owned();
                let timed_out = || BinaryReason::SearchTimedOut { path }.gap();
                Err(failure.gap(GapKind::Symbols, timed_out))
            })
        });
        let gap = match found {
            Some(Ok(loaded)) => return loaded,
            Some(Err(gap)) => Some(gap),
            None => None,
        };
        LoadedFile {
            elf: (self.image(file).or(page.map(FirstPage::elf))).unwrap_or_default(),
            site: self.search.site(file, None),
            gap,
        }
    }

    /// A core has all of the vDSO. It has all of a binary if `coredump_filter` asked for that.
    fn image(&self, file: &MappedFile) -> Option<Elf> {
        let code = self.maps.of_file(file).find(|mapping| mapping.executable)?;
        self.core.array::<1>(code.end - 1)?;
        let mut elf = copy_image(file, &self.maps, &self.core)?;
        elf.relocated_by = code.start.wrapping_sub(elf.address_of_code(code.offset)?);
        Some(elf)
    }

    /// A page of a file that the dump left out had not been written to.
    fn read_from_binary(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let mapping = self.maps.find(address)?;
        let binary = self.binary(mapping.file.as_ref()?);
        let offset = mapping.offset.checked_add(address - mapping.start)?;
        let bytes = binary.elf.bytes().get(offset as usize..)?;
        let length = (mapping.end - address).min(buffer.len().min(bytes.len()) as u64) as usize;
        buffer[..length].copy_from_slice(&bytes[..length]);
        Some(length)
    }
}

impl Memory for CoreMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let count = read_in_pieces(address, buffer, |at, buffer| {
            match self.core.layout.in_file(at) {
                Some(_) => self.core.read(at, buffer),
                None => self.read_from_binary(at, buffer).unwrap_or(0),
            }
        });
        // Readers fetch more than they need, so only a read that gives nothing counts.
        if count == 0 && !buffer.is_empty() {
            self.core.miss(address);
        }
        count
    }
}
