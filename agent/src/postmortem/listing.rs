//! Telling the cores from the other files that the user gave, by their content.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::LittleEndian as Le;
use object::elf::{EM_AMDGPU, EM_CUDA};
use object::read::elf::FileHeader;
use whyhang_model::gap::SkipReason;
use whyhang_target::arch::Architecture;
use whyhang_target::core_file::compression::Compression;
use whyhang_target::core_file::{CoreFile, layout};
use whyhang_target::files::open_regular;

use super::Error;

/// Cores that are all named `core` come in a folder for each host or rank, or both.
const MAX_DEPTH: usize = 2;
pub const MAX_FILES: usize = 1 << 20;

#[derive(Clone, PartialEq)]
pub enum FileKind {
    Process {
        is_compressed: bool,
    },
    Gpu,
    /// It is a core, or is named like one, and this is why it is not read.
    Unusable(SkipReason),
    Other,
}

pub struct ListedFile {
    pub path: PathBuf,
    pub kind: FileKind,
    pub written: Option<SystemTime>,
    /// The user gave this very file, and not its folder.
    pub is_named: bool,
}

pub fn list(paths: &[PathBuf]) -> Result<Vec<ListedFile>, Error> {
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
    let listed = files.into_iter().map(|(path, is_named)| ListedFile {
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

pub fn kind(path: &Path) -> FileKind {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_named_so = name.split(['.', '-', '_']).any(|word| word == "core");
    let suspect = |why| {
        if is_named_so {
            FileKind::Unusable(why)
        } else {
            FileKind::Other
        }
    };
    let Some((file, metadata)) = open_regular(path) else {
        return match path.is_file() {
            true => suspect(SkipReason::PermissionDenied),
            false => FileKind::Other,
        };
    };
    let compression = Compression::of(&file);
    let is_compressed = compression != Compression::Plain;
    let Some(header) = layout::header(&mut compression.stream(&file)) else {
        return match path.extension().and_then(|extension| extension.to_str()) {
            _ if metadata.len() < 64 => suspect(SkipReason::Empty),
            _ if is_compressed => suspect(SkipReason::NoCoreInside),
            Some("gz" | "bz2") => suspect(SkipReason::UnsupportedCompression),
            _ => FileKind::Other,
        };
    };
    // The GPU's state may come in the form of a host's core, with no process in it.
    let is_gpu_only =
        |core: CoreFile| core.notes.threads.is_empty() && core.amd_gpu_state().is_some();
    match header.e_machine(Le) {
        EM_CUDA | EM_AMDGPU if is_compressed => FileKind::Unusable(SkipReason::CompressedGpuCore),
        EM_CUDA | EM_AMDGPU => FileKind::Gpu,
        _ if !is_compressed && CoreFile::open(path).is_ok_and(is_gpu_only) => FileKind::Gpu,
        machine if Architecture::of_elf_machine(machine).is_some() => {
            FileKind::Process { is_compressed }
        }
        _ => FileKind::Unusable(SkipReason::OtherArchitecture {
            supported: Architecture::NAMES,
        }),
    }
}
