//! Which MPI library belongs to a launcher. Any of its family might run, and prove nothing about
//! the one that the user's programs load.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::mpi::LauncherKind;
use super::probe::Loaded;

/// Below the folder that holds the launcher's `bin`. Intel's is in `release`.
const FOLDERS: [&str; 4] = [
    "lib",
    "lib64",
    "lib/release",
    whyhang_target::arch::MULTIARCH_FOLDER,
];
/// It is tried last, for an installation that has no other.
const STANDARD_ABI: &str = "libmpi_abi.so.";
/// For the loader to find.
const OPEN_MPI_NAMES: [&str; 2] = ["libmpi.so.40", "libmpi.so.20"];

pub struct LibrarySearch<'a> {
    pub launcher: &'a Path,
    pub kind: LauncherKind,
    /// What the launcher says to `--version`.
    pub version: &'a str,
}

impl LibrarySearch<'_> {
    /// One of the launcher's installation, or else Open MPI's of the same release.
    pub fn own_library(&self, load: impl Fn(PathBuf) -> Loaded) -> Loaded {
        let installed = self.prefix().and_then(|prefix| self.below(&prefix, &load));
        // A derived MPI's Hydra has the number of some MPICH, so that tells nothing.
        let elsewhere = OPEN_MPI_NAMES
            .iter()
            .filter(|_| self.kind == LauncherKind::OpenMpi);
        let mut found = elsewhere.filter_map(|name| load(name.into())?.ok());
        installed.or_else(|| found.find(|found| self.is_same_release(&found.1)).map(Ok))
    }

    fn below(&self, prefix: &Path, load: impl Fn(PathBuf) -> Loaded) -> Loaded {
        let (mut fallback, mut seen) = (None, HashSet::new());
        let files = FOLDERS
            .iter()
            .flat_map(|folder| self.libraries_in(&prefix.join(folder)));
        for file in files.filter(|file| file.canonicalize().is_ok_and(|it| seen.insert(it))) {
            match load(file) {
                Some(Ok(found)) if self.is_same_release(&found.1) => return Some(Ok(found)),
                // A derived MPI, such as MVAPICH, has release numbers of its own.
                Some(Ok(found)) if is_derived(&found.1) && !matches!(fallback, Some(Ok(_))) => {
                    fallback = Some(Ok(found));
                }
                Some(Err(why)) => fallback = fallback.or(Some(Err(why))),
                _ => {}
            }
        }
        fallback
    }

    fn is_same_release(&self, library: &str) -> bool {
        let name = match self.kind {
            LauncherKind::OpenMpi => "Open MPI v",
            LauncherKind::Hydra => "MPICH ",
        };
        let release = library.strip_prefix(name);
        let release = release.and_then(|rest| rest.split([' ', ',']).next());
        (self.version.split_whitespace()).any(|word| Some(word) == release)
    }

    /// Hydra says where it was installed. That holds unless it has been moved since, and also
    /// where the launcher is a script in the folder of another MPI.
    fn prefix(&self) -> Option<PathBuf> {
        let real = self.launcher.canonicalize().ok();
        let above = real.as_deref().and_then(|real| real.ancestors().nth(2));
        let mut words = self.version.split(['\'', ' ']);
        let configured = words.find_map(|word| word.strip_prefix("--prefix="));
        let configured = configured
            .map(Path::new)
            .filter(|it| it.join("bin/hydra_pmi_proxy").is_file());
        configured.or(above).map(Path::to_owned)
    }

    fn libraries_in(&self, folder: &Path) -> Vec<PathBuf> {
        let stems: &[_] = match self.kind {
            LauncherKind::OpenMpi => &["libmpi.so.", STANDARD_ABI],
            LauncherKind::Hydra => &["libmpich.so.", "libmpi.so.", STANDARD_ABI],
        };
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let is_library = |name: &String| {
            let mut numbers = stems.iter().filter_map(|stem| name.strip_prefix(stem));
            numbers.any(|number| number.parse::<u32>().is_ok())
        };
        let mut files = Vec::from_iter(names.filter(is_library).map(|name| folder.join(name)));
        files.sort_by(|one, other| other.cmp(one));
        files.sort_by_key(|file| file.to_string_lossy().contains(STANDARD_ABI));
        files
    }
}

fn is_derived(library: &str) -> bool {
    !["Open MPI ", "MPICH "]
        .iter()
        .any(|name| library.starts_with(name))
}
