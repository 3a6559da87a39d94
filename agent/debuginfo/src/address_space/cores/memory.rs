//! A dead process's memory: its core, and its binaries for the code and constants left out of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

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
    heads: FirstPages,
    search: SearchPaths,
    /// Of the binaries that were asked for, those that are missing, refused or in doubt.
    flawed: Mutex<BTreeMap<ModuleId, Gap>>,
}

impl CoreMemory {
    pub fn new(core: CoreFile, search: &SearchPaths, catalog: &Arc<Catalog>) -> Self {
        let (maps, heads) = mappings::read(&core, search, catalog);
        Self {
            maps: Arc::new(maps),
            catalog: Arc::clone(catalog),
            core,
            heads,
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
        self.heads.values().find(|head| head.is_executable)
    }

    fn load(&self, file: &Arc<MappedFile>) -> LoadedFile {
        let head = self.heads.get(file);
        let found = head.cloned().map(|head| {
            let (search, wanted) = (self.search.clone(), Arc::clone(file));
            let asker = CoreLocation {
                folder: self.core.path.with_file_name(""),
                written: self.core.metadata.modified().ok(),
            };
            let found = timeout::try_run(READ_TIMEOUT, move || search.load(&wanted, &head, &asker));
            found.unwrap_or_else(|failure| {
                let why = format!("{} could not be read in time", file.path.display());
                let remedy = "Check that its file system answers, and try again.";
                Err(failure.gap(GapKind::Symbols, || {
                    Gap::worded(GapKind::Symbols, why, remedy)
                }))
            })
        });
        let gap = match found {
            Some(Ok(loaded)) => return loaded,
            Some(Err(gap)) => Some(gap),
            None => None,
        };
        LoadedFile {
            elf: (self.image(file).or(head.map(FirstPage::elf))).unwrap_or_default(),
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
