//! The reader's own MPI, which stands in for the one that a core names.
//!
//! A core may come from anyone. No path in it, nor in a binary that it leads to, may choose the
//! library that is loaded or the headers that are compiled.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use whyhang_debuginfo::binary::{Binary, role};
use whyhang_debuginfo::elf::{Elf, SymbolTable};
use whyhang_model::gap::QueueReason;
use whyhang_model::{ModuleId, ModuleRole};
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::messages::ReadRequest;

const LOADER_CACHE: &str = "/etc/ld.so.cache";
const LOADER_FOLDERS: [&str; 2] = ["/usr/lib64", "/usr/lib"];
/// A link to one of these leads into an MPI's installation.
const TOOLS: [&str; 3] = ["mpirun", "mpiexec", "mpicc"];

#[derive(Default)]
pub struct InstalledMpis(HashMap<ModuleId, Option<Installation>>);

struct Installation {
    path: PathBuf,
    queue_library: Option<OsString>,
}

impl InstalledMpis {
    /// Fills in where the queue host may look for the library and the headers of `mpi`.
    pub fn set_trusted_paths(
        &mut self,
        mpi: &Arc<Binary>,
        request: &mut ReadRequest,
    ) -> Result<(), QueueReason> {
        let found = self.0.entry(mpi.id).or_insert_with(|| {
            let wanted = Arc::clone(&mpi.elf);
            timeout::run(READ_TIMEOUT * 2, move || find(&wanted))?
        });
        match (found, &request.library) {
            (Some(installation), _) => {
                request.mpi_path = installation.path.clone().into();
                request.installed_names = Vec::from_iter(installation.queue_library.clone());
            }
            (None, Some(library)) => {
                if Path::new(library).is_absolute() {
                    request.mpi_path = library.clone();
                }
                // The headers there may be another build's, and must not be cached as this one's.
                request.mpi = ModuleId(xxh3_64_with_seed(library.as_bytes(), mpi.id.0));
            }
            (None, None) => {
                let mpi = mpi.module.name().to_owned();
                return Err(QueueReason::JobsMpiNotInstalled { mpi });
            }
        }
        Ok(())
    }
}

fn find(wanted: &Elf) -> Option<Installation> {
    let files = folders().into_iter().flat_map(fs::read_dir).flatten();
    let mut libraries = (files.flatten().map(|entry| entry.path()))
        .filter(|path| role::of(path) == ModuleRole::Mpi);
    libraries.find_map(|path| {
        let elf = Arc::new(Elf::open(&path)?.0);
        let is_same = match wanted.build_id.is_empty() {
            true => elf.bytes() == wanted.bytes(),
            false => elf.build_id == wanted.build_id,
        };
        Some(Installation {
            path: is_same.then(|| path.canonicalize().ok())??,
            queue_library: queue_library(&elf),
        })
    })
}

/// The name that the file has, before any process could change it.
fn queue_library(elf: &Arc<Elf>) -> Option<OsString> {
    let address = SymbolTable::new(elf, elf).address("MPIR_dll_name")?;
    let name = CStr::from_bytes_until_nul(elf.bytes_at(address)).ok()?;
    (!name.is_empty()).then(|| OsStr::from_bytes(name.to_bytes()).to_owned())
}

/// The folders in which an MPI library may be. Relative ones are left out: the current folder may
/// be the one that came with the cores.
fn folders() -> Vec<PathBuf> {
    let listed = |name| {
        let list = env::var_os(name).unwrap_or_default();
        Vec::from_iter(env::split_paths(&list).filter(|folder| folder.is_absolute()))
    };
    let programs = listed("PATH").into_iter().flat_map(|folder| {
        let tools = TOOLS.map(|tool| folder.join(tool).canonicalize().ok());
        let real = tools.map(|tool| Some(tool?.parent()?.to_owned()));
        [folder].into_iter().chain(real.into_iter().flatten())
    });
    let beside = programs.flat_map(|bin| ["../lib", "../lib64"].map(|lib| bin.join(lib)));
    // Each library's whole path is among the cache's strings.
    let cache = fs::read(LOADER_CACHE).unwrap_or_default();
    let cached = (cache.split(|&byte| byte == 0))
        .map(|string| Path::new(OsStr::from_bytes(string)))
        .filter(|path| path.is_absolute() && role::of(path) == ModuleRole::Mpi)
        .filter_map(|path| Some(path.parent()?.to_owned()));
    let all = (listed("LD_LIBRARY_PATH").into_iter().chain(beside))
        .chain(cached)
        .chain(LOADER_FOLDERS.map(PathBuf::from));
    let mut seen = BTreeSet::new();
    all.filter_map(|folder| folder.canonicalize().ok())
        .filter(|folder| seen.insert(folder.clone()))
        .collect()
}
