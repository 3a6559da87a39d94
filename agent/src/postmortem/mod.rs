//! The core files of a dead job. They are data from anyone: nothing that they name is run.

mod core_sample;
mod decisions;
mod ending;
mod gpus;
mod job;
mod listing;
mod rank_assignment;

use std::cmp::Reverse;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub use whyhang_debuginfo::address_space::cores::search::SearchPaths;
use whyhang_model::Snapshot;
use whyhang_model::file::begins_as_snapshot;
use whyhang_model::gap::{CoreRemarks, SkipReason};
use whyhang_target::core_file::compression::Compression;
use whyhang_target::files::open_regular;

pub use self::decisions::decide;
use self::job::JobCores;
use self::listing::{FileKind, ListedFile, MAX_FILES};

pub struct Options {
    pub search: SearchPaths,
    pub queue_library: Option<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}: {1}; check the path")]
    Path(PathBuf, io::Error),
    #[error("there are more than {MAX_FILES} files; give a folder that has only the cores")]
    TooManyFiles,
    #[error("{0} is not a GPU's core file, nor a process's; give one snapshot, or only cores")]
    NotACore(PathBuf),
    #[error("{0} is no regular file, as a core must be; save it to one, and give that")]
    Irregular(PathBuf),
    #[error(
        "{0} is a snapshot, and a report is of one; give it alone, or compare two with \
         `whyhang report EARLIER --diff LATER`"
    )]
    AmongOthers(PathBuf),
    #[error("there is no core file, but {0} is a snapshot; give that file, not its folder")]
    InFolder(PathBuf),
}

pub fn is_core(path: &Path) -> bool {
    matches!(
        listing::kind(path),
        FileKind::Process { .. } | FileKind::Gpu
    )
}

/// Also by its name alone, if it cannot be read.
pub fn claims_to_be_core(path: &Path) -> bool {
    listing::kind(path) != FileKind::Other
}

pub fn is_compressed(path: &Path) -> bool {
    open_regular(path).is_some_and(|(file, _)| Compression::of(&file) != Compression::Plain)
}

fn is_snapshot(path: &Path) -> bool {
    open_regular(path).is_some_and(|(file, _)| begins_as_snapshot(file))
}

/// Merges the cores among `paths`, and in the folders among them. There is no snapshot if no file
/// is the core of a rank or a GPU.
pub fn read(
    paths: &[PathBuf],
    options: &Options,
) -> Result<(Option<Snapshot>, CoreRemarks), Error> {
    let (mut processes, mut gpus, mut remarks) = (Vec::new(), Vec::new(), CoreRemarks::default());
    let (mut unrelated, mut snapshot) = (None, None);
    for file in listing::list(paths)? {
        match file.kind {
            FileKind::Process { .. } => processes.push(file),
            FileKind::Gpu => gpus.push(file),
            FileKind::Unusable(why) => remarks.skip(&file.path, why),
            FileKind::Other if file.is_named => {
                let why = match file.path.is_file() {
                    true => SkipReason::NotACore,
                    false => SkipReason::NotARegularFile,
                };
                remarks.skip(&file.path, why);
                unrelated.get_or_insert(file.path);
            }
            FileKind::Other => {
                snapshot = snapshot.or_else(|| is_snapshot(&file.path).then_some(file.path))
            }
        }
    }
    // Without a process's core, places in the list are ranks, and an unrelated file would shift them.
    if let Some(path) = unrelated.filter(|_| processes.is_empty()) {
        return Err(match path.is_file() {
            true if is_snapshot(&path) => Error::AmongOthers(path),
            true => Error::NotACore(path),
            false => Error::Irregular(path),
        });
    }
    if let Some(path) =
        snapshot.filter(|_| processes.is_empty() && gpus.is_empty() && remarks.skipped.is_empty())
    {
        return Err(Error::InFolder(path));
    }

    tracing::debug!(
        processes = processes.len(),
        gpus = gpus.len(),
        "listed the core files"
    );
    let newest_first = |file: &ListedFile| Reverse(file.written);
    processes.sort_by_key(newest_first);
    let mut job = JobCores::new(options, remarks);
    job.read_processes(&processes);
    let snapshot = if job.has_ranks() {
        gpus.sort_by_key(newest_first);
        job.read_gpus(gpus.iter().map(|file| &*file.path));
        Some(job.finish())
    } else {
        let paths = Vec::from_iter(gpus.iter().map(|file| &file.path));
        (!paths.is_empty()).then(|| whyhang_gpu::read_cores(&paths))
    };
    Ok((snapshot, job.remarks))
}
