//! Telling the cores from the other files that the user gave, by their content.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::LittleEndian as Le;
use object::elf::{EM_AMDGPU, EM_CUDA, EM_X86_64};
use object::read::elf::FileHeader;
use whyhang_gpu::amd;
use whyhang_target::core_file::CoreFile;
use whyhang_target::core_file::compression::Compression;
use whyhang_target::core_file::layout;
use whyhang_target::files::open_regular;

use super::Error;

/// Cores that are all named `core` come in a folder for each host or rank, or both.
const MAX_DEPTH: usize = 2;
pub const MAX_FILES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Process {
        is_compressed: bool,
    },
    Gpu,
    /// It is a core, or is named like one, and this is why it is not read.
    Unusable(&'static str),
    Other,
}

pub struct Listed {
    pub path: PathBuf,
    pub kind: Kind,
    pub written: Option<SystemTime>,
    /// The user gave this very file, and not its folder.
    pub is_named: bool,
}

pub fn list(paths: &[PathBuf]) -> Result<Vec<Listed>, Error> {
    let mut files = Vec::new();
    for path in paths {
        let unreadable = |error| Error::Path(path.clone(), error);
        match path.metadata().map_err(unreadable)?.is_dir() {
            true => walk(path, 0, &mut files).map_err(unreadable)?,
            false => files.push((path.clone(), true)),
        }
        if files.len() > MAX_FILES {
            return Err(Error::TooManyFiles);
        }
    }
    let listed = files.into_iter().map(|(path, is_named)| Listed {
        kind: kind(&path),
        written: path.metadata().and_then(|file| file.modified()).ok(),
        path,
        is_named,
    });
    Ok(listed.collect())
}

fn walk(folder: &Path, depth: usize, files: &mut Vec<(PathBuf, bool)>) -> std::io::Result<()> {
    let room = (MAX_FILES + 1).saturating_sub(files.len());
    let mut entries = Vec::from_iter(fs::read_dir(folder)?.flatten().take(room));
    entries.sort_by_cached_key(|entry| natural(&entry.file_name().to_string_lossy()));
    for entry in entries {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if !is_folder || (depth < MAX_DEPTH && walk(&entry.path(), depth + 1, files).is_err()) {
            files.push((entry.path(), false));
        }
    }
    Ok(())
}

/// Puts `core.9` before `core.10`.
fn natural(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = (name.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| {
        (
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                0
            },
            run.to_vec(),
        )
    };
    runs.map(key).collect()
}

pub fn kind(path: &Path) -> Kind {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_named_so = name.split(['.', '-', '_']).any(|word| word == "core");
    let suspect = |why| {
        if is_named_so {
            Kind::Unusable(why)
        } else {
            Kind::Other
        }
    };
    let Some((file, metadata)) = open_regular(path) else {
        return match path.is_file() {
            true => suspect("you may not read it; ask its owner for a copy"),
            false => Kind::Other,
        };
    };
    let compression = Compression::of(&file);
    let is_compressed = compression != Compression::Plain;
    let Some(header) = layout::header(&mut compression.stream(&file)) else {
        return match path.extension().and_then(|extension| extension.to_str()) {
            _ if metadata.len() < 64 => {
                suspect("it is empty, or nearly; check `ulimit -c` and the quota")
            }
            _ if is_compressed => {
                suspect("no core's start could be unpacked from it; copy it again")
            }
            Some("gz" | "bz2") => suspect("only zstd, lz4 and xz are read; unpack it first"),
            _ => Kind::Other,
        };
    };
    // The GPU's state may come in the form of a host's core, with no process in it.
    let has_no_threads = || CoreFile::open(path).is_ok_and(|core| core.notes.threads.is_empty());
    match header.e_machine(Le) {
        EM_CUDA | EM_AMDGPU if is_compressed => {
            Kind::Unusable("a GPU's core is not read compressed; unpack it first")
        }
        EM_CUDA | EM_AMDGPU => Kind::Gpu,
        _ if !is_compressed && amd::is_in_host_core(path) && has_no_threads() => Kind::Gpu,
        EM_X86_64 => Kind::Process { is_compressed },
        _ => Kind::Unusable("it is not from an x86-64 machine; read it with gdb"),
    }
}
