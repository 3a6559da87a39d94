//! The binaries of all ranks on this host.

use std::sync::{Arc, Mutex, OnceLock};

use foldhash::{HashMap, HashSet};
use whyhang_model::{Gap, Module, ModuleId};
use whyhang_target::process::maps::MappedFile;
use whyhang_target::sync::lock;
use xxhash_rust::xxh3::xxh3_64;

use super::{Binary, role};
use crate::elf::{Elf, FileLocation};

/// A file as it was read, before it is shared.
#[derive(Default)]
pub struct LoadedFile {
    pub elf: Elf,
    pub site: FileLocation,
    pub gap: Option<Gap>,
}

type LazyBinary = Arc<OnceLock<Arc<Binary>>>;

#[derive(Default)]
pub struct Catalog {
    files: Mutex<HashSet<Arc<MappedFile>>>,
    by_file: Mutex<HashMap<Arc<MappedFile>, LazyBinary>>,
    /// Copies of a binary are one binary. The length tells a stripped copy from a full one.
    by_content: Mutex<HashMap<(ModuleId, usize), Arc<Binary>>>,
}

impl Catalog {
    pub fn share(&self, file: MappedFile) -> Arc<MappedFile> {
        let mut files = lock(&self.files);
        files.get(&file).cloned().unwrap_or_else(|| {
            let file = Arc::new(file);
            files.insert(Arc::clone(&file));
            file
        })
    }

    /// The first rank to ask loads the file; the others wait for it.
    pub fn binary(&self, file: &Arc<MappedFile>, load: impl FnOnce() -> LoadedFile) -> Arc<Binary> {
        let slot = Arc::clone(lock(&self.by_file).entry(Arc::clone(file)).or_default());
        Arc::clone(slot.get_or_init(|| self.register(load())))
    }

    /// For code that is not a mapped file, such as a GPU's. Equal content is parsed once.
    pub fn adopt(&self, elf: Elf, site: FileLocation) -> Arc<Binary> {
        self.register(LoadedFile {
            elf,
            site,
            gap: None,
        })
    }

    fn register(&self, LoadedFile { elf, site, gap }: LoadedFile) -> Arc<Binary> {
        let id = ModuleId(match (&elf.build_id[..], elf.bytes()) {
            ([], []) => xxh3_64(site.path.as_os_str().as_encoded_bytes()),
            ([], bytes) => content_digest(bytes),
            (build_id, _) => xxh3_64(build_id),
        });
        let mut binaries = lock(&self.by_content);
        let binary = binaries.entry((id, elf.bytes().len())).or_insert_with(|| {
            Arc::new(Binary {
                id,
                module: Module {
                    path: site.path.to_string_lossy().into_owned(),
                    build_id: elf.build_id.clone(),
                    role: role::of(&site.path),
                },
                elf: Arc::new(elf),
                gap,
                site,
                cfi: Default::default(),
                debug_file: OnceLock::new(),
                supplementary: OnceLock::new(),
                debug_info: OnceLock::new(),
                symbols: OnceLock::new(),
                provider: OnceLock::new(),
                mpi: OnceLock::new(),
            })
        });
        Arc::clone(binary)
    }
}

/// The start of a file has its layout and code, and the end its symbols and section sizes.
fn content_digest(bytes: &[u8]) -> u64 {
    let part = bytes.len().min(1 << 20);
    xxh3_64(&bytes[..part]) ^ xxh3_64(&bytes[bytes.len() - part..]).rotate_left(1)
}
