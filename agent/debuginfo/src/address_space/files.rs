//! A process that is gone, and of which only the list of its binaries is left.
//!
//! That is enough to name its code and to follow its calls and jumps. Its only memory is the slots
//! through which one binary calls another, filled as the loader would have.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use object::LittleEndian as Le;
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::ProgramHeader;
use whyhang_model::MpiCall;
use whyhang_model::gap::BinaryReason;
use whyhang_target::arch::Architecture;
use whyhang_target::memory::Memory;
use whyhang_target::process::maps::{MappedFile, Mapping, Maps};
use xxhash_rust::xxh3::xxh3_64;

use super::{AddressSpace, ProcessMemory};
use crate::binary::{Binary, Catalog, LoadedFile, role};
use crate::elf::{Elf, FileLocation, Imports};

/// Above all addresses of a real process.
const RECORDER_BIAS: u64 = 1 << 60;

/// A file that the process had loaded.
pub struct FormerModule {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub bias: u64,
    pub addresses: Range<u64>,
}

struct PlacedBinary {
    binary: Arc<Binary>,
    bias: u64,
    imports: OnceLock<Imports>,
}

/// The recorder is the last.
pub struct FileMemory(Vec<PlacedBinary>);

impl AddressSpace {
    /// `recorder` is that library's content. Its stubs stand for the MPI library's functions.
    pub fn of_files(modules: &[FormerModule], recorder: &[u8], catalog: &Arc<Catalog>) -> Self {
        let stubs = FormerModule {
            path: format!("/{}.so", whyhang_recorder_abi::RECORDER_NAME).into(),
            build_id: Vec::new(),
            bias: RECORDER_BIAS,
            addresses: 0..0,
        };
        let own = modules.iter().map(|module| (module, None));
        let (mut placed, mut mappings) = (Vec::new(), Vec::new());
        for (module, content) in own.chain([(&stubs, Some(recorder))]) {
            let file = catalog.share(MappedFile {
                device: 0,
                inode: xxh3_64(&module.build_id) | 1,
                path: module.path.clone(),
                deleted: false,
            });
            if content.is_none() && role::is_recorder_file(&file) {
                continue;
            }
            let binary = catalog.binary(&file, || module.load(content));
            mappings.extend(module.code(&binary.elf, &file));
            placed.push(PlacedBinary {
                binary,
                bias: module.bias,
                imports: OnceLock::new(),
            });
        }
        Self {
            memory: ProcessMemory::Files(Arc::new(FileMemory(placed))),
            maps: Arc::new(Maps::new(mappings)),
            catalog: Arc::clone(catalog),
        }
    }
}

impl FileMemory {
    pub(super) fn architecture(&self) -> Architecture {
        let first = self.0.iter().find(|it| !it.binary.elf.bytes().is_empty());
        first.map_or(Architecture::HOST, |it| it.binary.elf.architecture())
    }
}

impl FormerModule {
    fn load(&self, content: Option<&[u8]>) -> LoadedFile {
        let opened = match content {
            Some(bytes) => Elf::from_bytes(bytes.to_vec()),
            None => Elf::open(&self.path).map(|(elf, _)| elf),
        };
        let path = self.path.to_string_lossy().into_owned();
        let (elf, gap) = match opened {
            Some(elf) if content.is_some() || elf.build_id == self.build_id => (elf, None),
            Some(_) => (Elf::default(), Some(BinaryReason::Replaced { path }.gap())),
            None => (
                Elf::default(),
                Some(BinaryReason::Unreadable { path }.gap()),
            ),
        };
        // The loader knows a library by a link's name, and a live process's maps by the file's.
        let path = self
            .path
            .canonicalize()
            .unwrap_or_else(|_| self.path.clone());
        let site = FileLocation { path, root: None };
        LoadedFile { elf, site, gap }
    }

    /// Without its file, all of a module counts as code, and offsets are link-time addresses.
    fn code(&self, elf: &Elf, file: &Arc<MappedFile>) -> Vec<Mapping> {
        let mapping = |addresses: Range<u64>, offset| Mapping {
            start: addresses.start,
            end: addresses.end,
            offset,
            executable: true,
            file: Some(Arc::clone(file)),
        };
        if elf.bytes().is_empty() {
            let offset = self.addresses.start.wrapping_sub(self.bias);
            return vec![mapping(self.addresses.clone(), offset)];
        }
        let code = (elf.segments(PT_LOAD)).filter(|segment| segment.p_flags(Le).contains(PF_X));
        Vec::from_iter(code.map(|segment| {
            let start = self.bias.wrapping_add(segment.p_vaddr(Le));
            let (offset, length) = segment.file_range(Le);
            mapping(start..start.saturating_add(length), offset)
        }))
    }
}

impl FileMemory {
    fn slot(&self, address: u64) -> Option<u64> {
        let name = self.0.iter().find_map(|placed| placed.import_at(address))?;
        let (recorder, others) = self.0.split_last()?;
        let is_c_name = name.contains("MPI_") && name.contains(|c: char| c.is_ascii_lowercase());
        match MpiCall::from_symbol(&name).filter(|_| is_c_name) {
            Some(call) => recorder.address(call.name()),
            None => others.iter().find_map(|placed| placed.address(&name)),
        }
    }
}

impl PlacedBinary {
    fn import_at(&self, address: u64) -> Option<String> {
        let (elf, slot) = (&self.binary.elf, address.wrapping_sub(self.bias));
        elf.range_at(slot)?;
        let imports = self.imports.get_or_init(|| Imports::of(elf));
        Some(imports.name(slot)?.into_owned())
    }

    fn address(&self, name: &str) -> Option<u64> {
        Some(self.bias.wrapping_add(self.binary.symbols().address(name)?))
    }
}

impl Memory for FileMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        match (buffer.first_chunk_mut(), self.slot(address)) {
            (Some(word), Some(target)) => {
                *word = target.to_le_bytes();
                word.len()
            }
            _ => 0,
        }
    }
}
