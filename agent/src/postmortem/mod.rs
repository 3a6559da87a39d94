//! The core files of a dead job. They are data from anyone: nothing that they name is run.

mod core_sample;
mod ending;
mod gpus;
mod job;
mod listing;
mod rank_assignment;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub use whyhang_debuginfo::address_space::cores::search::SearchPaths;
use whyhang_model::Snapshot;
use whyhang_model::file::begins_as_snapshot;
use whyhang_target::core_file::compression::Compression;
use whyhang_target::files::open_regular;

use self::job::Job;
use self::listing::{Kind, Listed, MAX_FILES};

const MAX_NAMED_FILES: usize = 3;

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
    #[error(
        "no rank's core file was found{0}; give the cores or their folder, or one snapshot. \
         Cores need `ulimit -c unlimited`, and /proc/sys/kernel/core_pattern says where they go"
    )]
    NoCores(String),
}

pub fn is_core(path: &Path) -> bool {
    matches!(listing::kind(path), Kind::Process { .. } | Kind::Gpu)
}

/// Also by its name alone, if it cannot be read.
pub fn claims_to_be_core(path: &Path) -> bool {
    listing::kind(path) != Kind::Other
}

pub fn is_compressed(path: &Path) -> bool {
    open_regular(path).is_some_and(|(file, _)| Compression::of(&file) != Compression::Plain)
}

fn is_snapshot(path: &Path) -> bool {
    open_regular(path).is_some_and(|(file, _)| begins_as_snapshot(file))
}

/// Merges the cores among `paths`, and in the folders among them. `tell` gets what belongs to no
/// rank, such as the cores that were passed over.
pub fn read(paths: &[PathBuf], options: &Options, tell: impl Fn(&str)) -> Result<Snapshot, Error> {
    let (mut processes, mut gpus, mut passed) = (Vec::new(), Vec::new(), PassedOver::default());
    let (mut stranger, mut snapshot) = (None, None);
    for file in listing::list(paths)? {
        match file.kind {
            Kind::Process { .. } => processes.push(file),
            Kind::Gpu => gpus.push(file),
            Kind::Unusable(why) => passed.add(&file.path, why),
            Kind::Other if file.is_named => {
                let why = match file.path.is_file() {
                    true => "no core file",
                    false => "no regular file, as a core must be",
                };
                passed.add(&file.path, why);
                stranger.get_or_insert(file.path);
            }
            Kind::Other => {
                snapshot = snapshot.or_else(|| is_snapshot(&file.path).then_some(file.path))
            }
        }
    }
    // Without a process's core, places in the list are ranks, and a stranger would shift them.
    if let Some(path) = stranger.filter(|_| processes.is_empty()) {
        return Err(match path.is_file() {
            true if is_snapshot(&path) => Error::AmongOthers(path),
            true => Error::NotACore(path),
            false => Error::Irregular(path),
        });
    }
    if let Some(path) =
        snapshot.filter(|_| processes.is_empty() && gpus.is_empty() && passed.0.is_empty())
    {
        return Err(Error::InFolder(path));
    }

    let newest_first = |file: &Listed| Reverse(file.written);
    processes.sort_by_key(newest_first);
    let mut job = Job::new(options, passed);
    job.read_processes(&processes);
    let snapshot = if job.has_ranks() {
        gpus.sort_by_key(newest_first);
        job.read_gpus(gpus.iter().map(|file| &*file.path));
        job.finish()
    } else if !gpus.is_empty() {
        whyhang_gpu::read_cores(&Vec::from_iter(gpus.iter().map(|file| &file.path)))
    } else {
        let reasons = job.passed.sentences().map(|words| format!(" ({words})"));
        return Err(Error::NoCores(reasons.collect()));
    };
    job.remarks().for_each(|remark| tell(&remark));
    Ok(snapshot)
}

/// The files that were not read, by the reason.
#[derive(Default)]
struct PassedOver(BTreeMap<String, Vec<PathBuf>>);

impl PassedOver {
    fn add(&mut self, path: &Path, why: &str) {
        let files = self.0.entry(why.to_owned()).or_default();
        files.push(path.to_owned());
    }

    fn sentences(&self) -> impl Iterator<Item = String> {
        (self.0.iter()).map(|(why, files)| format!("passed over {}: {why}", some_of(files)))
    }
}

fn some_of(files: &[PathBuf]) -> String {
    let named = files.iter().take(MAX_NAMED_FILES);
    let named = Vec::from_iter(named.map(|path| path.display().to_string())).join(", ");
    match files.len().saturating_sub(MAX_NAMED_FILES) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
