//! Types for a stripped Open MPI, from compiling its installed headers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use whyhang_debuginfo::cache::{self, CachedLayouts};
use whyhang_debuginfo::elf::Elf;
use whyhang_model::gap::HeaderProblem;
use xxhash_rust::xxh3::xxh3_64;

use crate::mqs::host::target::TargetRank;
use crate::mqs::messages::HostMessage;
use whyhang_target::arch;
use whyhang_target::cache::cache_folder;

const SOURCE: &str = include_str!("probe.c");
/// Below a folder above the MPI library: upstream's place, Debian's and Fedora's.
const HEADER_FOLDERS: [&str; 3] = ["include", "openmpi/include", arch::FEDORA_OPEN_MPI_HEADERS];
/// Where the headers of the libraries that Open MPI bundles are installed.
const BUNDLED: [&str; 4] = [
    "openmpi",
    "openmpi/opal/mca/event/libevent2022/libevent",
    "openmpi/opal/mca/event/libevent2022/libevent/include",
    "openmpi/opal/mca/hwloc/hwloc201/hwloc/include",
];

pub fn compile_or_load(target: &TargetRank) -> Result<CachedLayouts, HeaderProblem> {
    let name = format!(
        "{}-{:016x}-{:08x}.so",
        arch::Architecture::HOST.name(),
        target.request.mpi.0,
        xxh3_64(SOURCE.as_bytes()) as u32
    );
    let cached = cache_folder()
        .map(|cache| cache.join("types"))
        .map(|folder| folder.join(name));
    if let Some(types) = cached.as_deref().and_then(load) {
        return Ok(types);
    }
    let _ = target.agent.tell(&HostMessage::CompilingTypes);
    let headers = find_headers(target).ok_or(HeaderProblem::NotInstalled)?;
    // Beside the cache, so that the result can be moved there whole.
    let in_cache = cached.as_deref().and_then(Path::parent).and_then(|folder| {
        fs::create_dir_all(folder).ok()?;
        tempfile::tempdir_in(folder).ok()
    });
    let work = in_cache.map_or_else(tempfile::tempdir, Ok);
    let work = work.map_err(|error| HeaderProblem::NoTemporaryFolder(error.to_string()))?;
    let output = compile(work.path(), &headers)?;
    let types = load(&output).ok_or(HeaderProblem::NoTypesInOutput)?;
    // Without a cache it is only slower.
    let _ = cached.map(|cached| fs::rename(output, cached));
    Ok(types)
}

fn load(path: &Path) -> Option<CachedLayouts> {
    let mut types = CachedLayouts::new(cache::folder(), &Arc::new(Elf::open(path)?.0));
    types.layout("ompi_communicator_t").map(|_| types)
}

fn find_headers(target: &TargetRank) -> Option<PathBuf> {
    let above = Path::new(&target.request.mpi_path).ancestors().skip(1);
    let folders = above.flat_map(|above| HEADER_FOLDERS.map(|folder| above.join(folder)));
    let mut views = folders.flat_map(|folder| target.views(&folder));
    views.find(|folder| folder.join("openmpi/ompi_config.h").is_file())
}

/// As a shared object, whose debug information needs no relocating.
fn compile(work: &Path, headers: &Path) -> Result<PathBuf, HeaderProblem> {
    let mut command = Command::new("cc");
    command.args([
        "-shared",
        "-nostdlib",
        "-fPIC",
        "-w",
        "-O1",
        "-o",
        "types.so",
        "probe.c",
    ]);
    // The guard keeps out a PERUSE header that does not compile as Debian installs it.
    command.args([
        "-g",
        "-fno-eliminate-unused-debug-types",
        "-D_PERUSE_INTERNAL_H_",
    ]);
    for folder in BUNDLED
        .map(|part| headers.join(part))
        .into_iter()
        .chain([headers.to_owned()])
    {
        command.arg("-I").arg(folder);
    }
    command
        .current_dir(work)
        .env("TMPDIR", work)
        .env_remove("LD_LIBRARY_PATH")
        .stdin(Stdio::null());
    let ran = fs::write(work.join("probe.c"), SOURCE).and_then(|()| command.output());
    let ran = ran.map_err(|error| HeaderProblem::CompilerDoesNotRun(error.to_string()))?;
    let errors = String::from_utf8_lossy(&ran.stderr);
    let first_error = errors
        .lines()
        .find_map(|line| Some(line.split_once("error: ")?.1));
    match ran.status.success() {
        true => Ok(work.join("types.so")),
        false => Err(HeaderProblem::CompileError(
            first_error.map(|error| format!("{error:.200}")),
        )),
    }
}
