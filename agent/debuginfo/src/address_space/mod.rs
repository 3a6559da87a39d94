//! From the addresses of one process to places in shared binaries, and back.

pub mod cores;
pub mod files;
mod live;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use whyhang_model::{ModuleRole, Pid};
use whyhang_target::arch::Architecture;
use whyhang_target::memory::{Memory, gather_singly};
use whyhang_target::process::LiveMemory;
use whyhang_target::process::maps::{MappedFile, Maps};

use self::cores::memory::CoreMemory;
use self::files::FileMemory;
use crate::binary::mpi_library::MpiLibrary;
use crate::binary::{Binary, BinaryAddress, Catalog, LoadedFile, role};
use crate::elf::Elf;

#[derive(Clone)]
pub struct AddressSpace {
    pub memory: ProcessMemory,
    pub maps: Arc<Maps>,
    catalog: Arc<Catalog>,
}

#[derive(Clone)]
pub enum ProcessMemory {
    Live(LiveMemory),
    Core(Arc<CoreMemory>),
    Files(Arc<FileMemory>),
}

impl Memory for ProcessMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        match self {
            Self::Live(memory) => memory.read(address, buffer),
            Self::Core(memory) => memory.read(address, buffer),
            Self::Files(memory) => memory.read(address, buffer),
        }
    }

    fn gather(&self, ranges: &[Range<u64>], buffer: &mut [u8]) -> bool {
        match self {
            Self::Live(memory) => memory.gather(ranges, buffer),
            _ => gather_singly(self, ranges, buffer),
        }
    }
}

impl AddressSpace {
    /// `tid` is any living thread of the process: a main thread that exited has no memory.
    pub fn read(tid: Pid, catalog: &Arc<Catalog>) -> io::Result<Self> {
        Ok(Self {
            memory: ProcessMemory::Live(LiveMemory(tid)),
            maps: Arc::new(Maps::read(tid, |file| catalog.share(file))?),
            catalog: Arc::clone(catalog),
        })
    }

    pub fn of_core(memory: &Arc<CoreMemory>) -> Self {
        Self {
            memory: ProcessMemory::Core(Arc::clone(memory)),
            maps: Arc::clone(&memory.maps),
            catalog: Arc::clone(&memory.catalog),
        }
    }

    pub fn architecture(&self) -> Architecture {
        match &self.memory {
            ProcessMemory::Live(_) => Architecture::HOST,
            ProcessMemory::Core(memory) => memory.core.notes.architecture,
            ProcessMemory::Files(memory) => memory.architecture(),
        }
    }

    /// A return address without the signature that pointer authentication puts above its bits.
    pub fn without_signature(&self, address: u64) -> u64 {
        match self.architecture() {
            Architecture::X86_64 => address,
            Architecture::Aarch64 => address & self.maps.address_bits(),
        }
    }

    /// The thread through which a living process is read. A core has none.
    pub fn live_thread(&self) -> Option<Pid> {
        match self.memory {
            ProcessMemory::Live(LiveMemory(tid)) => Some(tid),
            ProcessMemory::Core(_) | ProcessMemory::Files(_) => None,
        }
    }

    /// The same process, with the libraries that it has now.
    pub fn refreshed(&self) -> Self {
        (self.live_thread()).map_or_else(|| self.clone(), |tid| self.through(tid))
    }

    /// As `refreshed`, by way of a thread that is known to live.
    pub fn through(&self, tid: Pid) -> Self {
        Self::read(tid, &self.catalog).unwrap_or_else(|_| self.clone())
    }

    pub fn is_code(&self, address: u64) -> bool {
        (self.maps.find(address)).is_some_and(|mapping| mapping.executable)
    }

    /// Loads the binary at `address`, if no rank has needed it yet.
    pub fn place(&self, address: u64) -> Option<BinaryAddress> {
        let mapping = self.maps.find(address).filter(|m| m.executable)?;
        let binary = self.binary(mapping.file.as_ref()?);
        let in_file = (address - mapping.start).wrapping_add(mapping.offset);
        let offset = binary.elf.address_of_code(in_file).unwrap_or(in_file);
        Some(BinaryAddress { binary, offset })
    }

    pub fn binary(&self, file: &Arc<MappedFile>) -> Arc<Binary> {
        match &self.memory {
            ProcessMemory::Live(LiveMemory(tid)) => {
                (self.catalog).binary(file, || live::load(file, self, *tid))
            }
            ProcessMemory::Core(memory) => memory.binary(file),
            // All of its files are in the catalog already.
            ProcessMemory::Files(_) => self.catalog.binary(file, LoadedFile::default),
        }
    }

    /// What this process adds to the link-time addresses of `file`.
    pub fn bias(&self, file: &MappedFile, elf: &Elf) -> Option<u64> {
        let (mapping, _) = self.maps.code().find(|(_, own)| ***own == *file)?;
        Some(
            mapping
                .start
                .wrapping_sub(elf.address_of_code(mapping.offset)?),
        )
    }

    /// The first loaded file whose name has this [`role::stem`], with its bias.
    pub fn library(&self, stem: &str) -> Option<(Arc<Binary>, u64)> {
        let mut files = self.maps.code().map(|(_, file)| file);
        self.loaded(files.find(|file| role::stem(&file.name()) == stem)?)
    }

    fn loaded(&self, file: &Arc<MappedFile>) -> Option<(Arc<Binary>, u64)> {
        let binary = self.binary(file);
        let bias = self.bias(file, &binary.elf)?;
        Some((binary, bias))
    }

    /// The executable and the `wanted` libraries. The executable comes first, as it does for the
    /// loader, since it may hold the copy of a library's variable that is really used.
    pub fn scope(&self, wanted: impl Fn(&MappedFile) -> bool) -> SymbolScope {
        let files = self.maps.code().enumerate();
        let files = files.filter(|(index, (_, file))| *index == 0 || wanted(file));
        let loaded = files.filter_map(|(_, (_, file))| self.loaded(file));
        SymbolScope(loaded.map(|(binary, bias)| (bias, binary)).collect())
    }
}

impl MpiLibrary {
    pub fn of(space: &AddressSpace) -> Option<Self> {
        let files = || space.maps.code().map(|(_, file)| file);
        let libraries = files().filter(|file| {
            file.name().starts_with("libmpi") && role::of(&file.path) == ModuleRole::Mpi
        });
        libraries.chain(files().take(1)).find_map(|file| {
            let (binary, bias) = space.loaded(file)?;
            Self::new(binary, bias)
        })
    }
}

/// Some binaries of one process, each with its bias, in which to look up globals.
#[derive(Clone)]
pub struct SymbolScope(Vec<(u64, Arc<Binary>)>);

impl SymbolScope {
    pub fn binaries(&self) -> impl Iterator<Item = &Arc<Binary>> {
        self.0.iter().map(|(_, binary)| binary)
    }

    pub fn symbol(&self, name: &str) -> Option<u64> {
        (self.0.iter())
            .find_map(|(bias, binary)| Some(bias.wrapping_add(binary.symbols().address(name)?)))
    }
}
