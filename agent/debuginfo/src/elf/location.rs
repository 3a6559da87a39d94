//! Paths as a rank sees them, which may be inside a container or a sysroot.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use whyhang_target::files::OpenFile;

use super::Elf;

/// Where a binary lies, and so where to look for what belongs to it.
#[derive(Clone, Default)]
pub struct FileLocation {
    pub path: PathBuf,
    /// The root of the rank's file system, if that is not ours.
    pub root: Option<PathBuf>,
}

impl FileLocation {
    /// The ways to reach a path of the rank's from here.
    pub fn views(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let inside = self.root.as_ref().map(|root| under(root, path));
        inside.into_iter().chain([path.to_owned()])
    }

    /// The rank's file at `path`, and then ours, each opened when its turn comes.
    pub fn files(&self, path: PathBuf) -> impl Iterator<Item = OpenFile> {
        let roots = self.root.as_deref().into_iter().map(Some).chain([None]);
        roots.filter_map(move |root| match root {
            Some(root) => OpenFile::below(root, &path),
            None => OpenFile::at(&path),
        })
    }

    /// Those of `paths` that are ELF files, each opened when its turn comes.
    pub fn open(&self, paths: Vec<PathBuf>) -> impl Iterator<Item = Arc<Elf>> {
        let files = paths.into_iter().flat_map(|path| self.files(path));
        files.filter_map(|file| Some(Arc::new(Elf::from_file(file)?.0)))
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }
}

pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
