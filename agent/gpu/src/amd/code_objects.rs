//! From a GPU's addresses to code objects. Only those that hold a wanted address are read.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::{Binary, BinaryAddress, Catalog};
use whyhang_debuginfo::elf::{Elf, FileLocation};
use whyhang_model::ModuleId;
use whyhang_model::gap::AmdError;
use whyhang_target::core_file::CoreFile;
use whyhang_target::memory::Memory;
use whyhang_target::sync::lock;
use whyhang_target::timeout;

use super::library::CodeSource;
use super::link::CodeLookup;
use super::unwind::{CallFrameInfo, UnwindRow};
use super::uri::Uri;

/// The GPU may be waiting meanwhile.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BYTES_FROM_MEMORY: u64 = 1 << 30;
/// The same for all ranks, unlike the URI.
const IN_MEMORY: &str = "[the program's memory]";

/// Whose code objects they are.
#[derive(Clone)]
pub enum CodeOrigin {
    Rank {
        space: AddressSpace,
        /// Of the rank's file system, if that is not ours.
        root: Option<PathBuf>,
    },
    Core(Arc<CoreFile>),
}

impl CodeOrigin {
    pub fn rank(space: AddressSpace) -> Self {
        let pid = space.live_thread().map_or(0, |tid| tid.0).to_string();
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
        let is_foreign = namespace(&pid) != namespace("self");
        let root = is_foreign.then(|| format!("/proc/{pid}/root").into());
        Self::Rank { space, root }
    }

    pub fn site(&self, path: &Path) -> FileLocation {
        let root = match self {
            Self::Rank { root, .. } => root.clone(),
            Self::Core(_) => None,
        };
        let path = path.to_owned();
        FileLocation { path, root }
    }

    fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        match self {
            Self::Rank { space, .. } => space.memory.bytes(address, length),
            Self::Core(core) => core.bytes(address, length),
        }
    }

    /// A program that was rebuilt while it ran still maps its old file.
    fn replaced_file(&self, path: &Path) -> Option<Arc<Elf>> {
        let Self::Rank { space, .. } = self else {
            return None;
        };
        let mut files = space.maps.code().map(|(_, file)| file);
        let file = files.find(|file| file.deleted && file.path == path)?;
        Some(Arc::clone(&space.binary(file).elf))
    }
}

/// The first to ask for a key makes its value; the others wait for it.
struct OnceMap<K, V>(Mutex<HashMap<K, Arc<OnceLock<V>>>>);

impl<K: Hash + Eq, V: Clone> OnceMap<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: K, make: impl FnOnce() -> V) -> V {
        let slot = Arc::clone(lock(&self.0).entry(key).or_default());
        slot.get_or_init(make).clone()
    }
}

/// What the ranks of a host share.
pub struct CodeObjectCache {
    pub catalog: Arc<Catalog>,
    files: OnceMap<PathBuf, Option<Arc<Elf>>>,
    rules: OnceMap<ModuleId, Arc<CallFrameInfo>>,
}

impl CodeObjectCache {
    pub fn new(catalog: &Arc<Catalog>) -> Self {
        Self {
            catalog: Arc::clone(catalog),
            files: OnceMap::new(),
            rules: OnceMap::new(),
        }
    }

    pub fn row(&self, BinaryAddress { binary, offset }: &BinaryAddress) -> Option<UnwindRow> {
        let rules = self
            .rules
            .get(binary.id, || Arc::new(CallFrameInfo::new(&binary.elf)));
        rules.row(*offset)
    }

    fn load(&self, uri: &Uri, origin: &CodeOrigin) -> Option<Arc<Binary>> {
        let Some(path) = &uri.file else {
            let size = uri.size.filter(|&size| size <= MAX_BYTES_FROM_MEMORY)?;
            let elf = Elf::from_bytes(origin.bytes(uri.offset, size as usize))?;
            return Some(self.catalog.adopt(elf, origin.site(IN_MEMORY.as_ref())));
        };
        let site = origin.site(path);
        let open = |view: PathBuf| {
            self.files.get(view.clone(), || {
                timeout::run(OPEN_TIMEOUT, move || {
                    let mut file = Elf::open_container(&view)?;
                    file.modified = fs::metadata(view).and_then(|it| it.modified()).ok();
                    Some(Arc::new(file))
                })?
            })
        };
        let file = (origin.replaced_file(path)).or_else(|| site.views(path).find_map(open))?;
        let end = match uri.size {
            Some(size) => uri.offset.checked_add(size)? as usize,
            None => file.bytes().len(),
        };
        let mut elf = file.embedded(uri.offset as usize..end)?;
        // Source files that are newer than this are not quoted.
        elf.modified = file.modified;
        Some(self.catalog.adopt(elf, site))
    }
}

type Loaded = Result<Arc<Binary>, AmdError>;

/// The code objects of one process.
pub struct CodeObjects {
    pub uris: BTreeMap<u64, String>,
    /// An object is listed once for each device.
    loaded: HashMap<Uri, Loaded>,
    origin: CodeOrigin,
    pub store: Arc<CodeObjectCache>,
}

impl CodeObjects {
    pub fn new(origin: CodeOrigin, store: &Arc<CodeObjectCache>) -> Self {
        Self {
            uris: BTreeMap::new(),
            loaded: HashMap::new(),
            origin,
            store: Arc::clone(store),
        }
    }

    /// The object that was loaded at `start`.
    pub fn binary(&mut self, start: u64) -> Result<Arc<Binary>, AmdError> {
        self.load(start)?.1.clone()
    }

    fn load(&mut self, start: u64) -> Result<(Option<String>, &mut Loaded), AmdError> {
        let uri = self.uris.get(&start).and_then(|uri| Uri::parse(uri));
        let uri = uri.ok_or(AmdError::UnknownCode)?;
        let name = (uri.file.as_ref()).map(|path| path.display().to_string());
        let loaded = self.loaded.entry(uri).or_insert_with_key(|uri| {
            let binary = self.store.load(uri, &self.origin);
            binary.ok_or(AmdError::UnreadableCode(name.clone()))
        });
        Ok((name, loaded))
    }

    /// `code` is what the GPU has at `address`, if known. A file that differs is not believed again.
    pub fn place(&mut self, address: u64, code: &[u8]) -> Result<BinaryAddress, AmdError> {
        let below = self.uris.range(..=address).next_back();
        let (&start, _) = below.ok_or(AmdError::UnknownCode)?;
        let (offset, (name, loaded)) = (address - start, self.load(start)?);
        let binary = loaded.clone()?;
        let place = BinaryAddress { binary, offset };
        if place
            .code()
            .iter()
            .zip(code)
            .any(|(ours, theirs)| ours != theirs)
        {
            *loaded = Err(AmdError::ChangedCode(name));
            loaded.clone()?;
        }
        let in_file = place.binary.elf.range_at(offset);
        let as_code =
            in_file.and_then(|range| place.binary.elf.address_of_code(range.start as u64));
        (as_code == Some(offset))
            .then_some(place)
            .ok_or(AmdError::UnknownCode)
    }

    /// For code without a name, what lets equal waves of different ranks still merge.
    pub fn offset(&self, address: u64) -> u64 {
        let below = self.uris.range(..=address).next_back();
        address - below.map_or(0, |(&start, _)| start)
    }
}

impl CodeSource for CodeObjects {
    fn learn(&mut self, uris: BTreeMap<u64, String>) {
        // The name of an object that has gone may come back with other code.
        let gone = self
            .uris
            .iter()
            .filter(|(start, uri)| uris.get(start) != Some(uri));
        let gone: HashSet<_> = gone.filter_map(|(_, uri)| Uri::parse(uri)).collect();
        self.loaded.retain(|uri, _| !gone.contains(uri));
        self.uris = uris;
    }

    fn look_up(&mut self, address: u64, code: Vec<u8>) -> CodeLookup {
        match self
            .place(address, &code)
            .map(|place| self.store.row(&place))
        {
            Ok(Some(row)) => CodeLookup::WithRules(row),
            Err(AmdError::UnknownCode) => CodeLookup::Unknown,
            _ => CodeLookup::WithoutRules,
        }
    }
}
