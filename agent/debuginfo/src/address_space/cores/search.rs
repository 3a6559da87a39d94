//! Finding the very build of a binary that a core's process had mapped. Files are only read.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::LittleEndian as Le;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::ProgramHeader;
use whyhang_model::Gap;
use whyhang_model::gap::{BinaryReason, BuildDifference, BuildMismatch};
use whyhang_target::memory::PAGE;
use whyhang_target::process::maps::MappedFile;

use super::mappings::FirstPage;
use crate::binary::LoadedFile;
use crate::elf::{Elf, FileLocation, under};

/// Where the user says that the job's files are.
#[derive(Clone, Default)]
pub struct SearchPaths {
    pub executables: Vec<PathBuf>,
    pub sysroot: Option<PathBuf>,
    /// The recorder that is built into whyhang.
    pub recorder: &'static [u8],
}

/// Where a core lies, and when it was written.
pub struct CoreLocation {
    pub folder: PathBuf,
    pub written: Option<SystemTime>,
}

impl SearchPaths {
    /// Best first.
    fn candidates(&self, path: &Path, is_executable: bool) -> Vec<PathBuf> {
        let mut paths = self.executables.clone();
        paths.retain(|_| is_executable);
        paths.extend(self.sysroot.iter().map(|root| under(root, path)));
        paths.push(path.to_owned());
        let folders = self.executables.iter().filter_map(|file| file.parent());
        let folders = folders.chain(self.sysroot.as_deref());
        paths.extend(folders.filter_map(|folder| Some(folder.join(path.file_name()?))));
        paths
    }

    /// For a core that lacks it. Empty if there is no such binary.
    pub fn first_page(&self, path: &Path, is_executable: bool) -> Vec<u8> {
        let candidates = self.candidates(path, is_executable);
        let found = candidates.iter().find_map(|path| Elf::open(path));
        found.map_or(Vec::new(), |(elf, _)| first_page(&elf).to_vec())
    }

    /// The error says what was found instead.
    pub fn load(
        &self,
        file: &MappedFile,
        page: &FirstPage,
        core: &CoreLocation,
    ) -> Result<LoadedFile, Gap> {
        let mut candidates = self.candidates(&file.path, page.is_executable);
        candidates.extend(file.path.file_name().map(|name| core.folder.join(name)));
        let mut others = Vec::new();
        let opened = candidates
            .iter()
            .filter_map(|path| Some(Elf::open(path)?.0));
        // `run` may have removed its copy of the recorder.
        let own = crate::binary::role::is_recorder_file(file)
            .then(|| Elf::from_bytes(self.recorder.to_vec()));
        for elf in own.flatten().into_iter().chain(opened) {
            if page.is_of(&elf) {
                return Ok(LoadedFile {
                    gap: unverified_build(file, page, &elf, core),
                    site: self.site(file, page.is_executable.then_some(&elf.path)),
                    elf,
                });
            }
            others.extend(elf.modified.map(|_| elf.path));
        }
        let is_executable = page.is_executable;
        let reason = match others.first() {
            Some(other) => BinaryReason::WrongBuild {
                found: page.mismatch(other),
                is_executable,
            },
            None => BinaryReason::NotFound {
                path: file.path.to_string_lossy().into_owned(),
                is_executable,
            },
        };
        Err(reason.gap())
    }

    /// A library keeps the path that it had, which tells whose code it is. An executable that
    /// was moved has its debug files beside it.
    pub fn site(&self, file: &MappedFile, found: Option<&PathBuf>) -> FileLocation {
        let in_root = self.sysroot.as_ref().map(|root| under(root, &file.path));
        let moved = found.filter(|&found| Some(found) != in_root.as_ref());
        let moved = moved.and_then(|found| std::path::absolute(found).ok());
        FileLocation {
            path: moved.unwrap_or_else(|| file.path.clone()),
            root: self.sysroot.clone(),
        }
    }
}

/// Why a file that fits may still be another build.
fn unverified_build(
    file: &MappedFile,
    page: &FirstPage,
    elf: &Elf,
    core: &CoreLocation,
) -> Option<Gap> {
    let is_newer = elf.modified.is_some() && (file.deleted || elf.modified > core.written);
    let path = elf.path.to_string_lossy().into_owned();
    if !page.is_from_core {
        Some(BinaryReason::NoBuildIdInCore { path }.gap())
    } else if is_newer && page.elf().build_id.is_empty() {
        Some(BinaryReason::NewerThanCore { path }.gap())
    } else {
        None
    }
}

impl FirstPage {
    /// It has the binary's layout and build-id, and no more.
    pub fn elf(&self) -> Elf {
        Elf::from_segments(self.bytes.clone()).unwrap_or_default()
    }

    /// How the file at `path`, which is not this binary, differs from it.
    pub fn mismatch(&self, path: &Path) -> BuildMismatch {
        let found = Elf::open(path).map(|(elf, _)| elf.build_id);
        let difference = match (self.elf().build_id, found.unwrap_or_default()) {
            (expected, _) if expected.is_empty() => BuildDifference::Headers,
            (_, found) if found.is_empty() => BuildDifference::NoBuildId,
            (expected, found) if expected == found => BuildDifference::NoCode,
            (expected, found) => BuildDifference::BuildId { found, expected },
        };
        let path = path.to_string_lossy().into_owned();
        BuildMismatch { path, difference }
    }

    pub fn is_of(&self, file: &Elf) -> bool {
        let own = self.elf();
        // A debug file has the build-id of its binary, and none of the code.
        let code = |elf: &Elf| {
            let segments = elf.segments(PT_LOAD);
            let code = segments.filter(|segment| segment.p_flags(Le).contains(PF_X));
            Vec::from_iter(code.map(|segment| (segment.p_vaddr(Le), segment.file_range(Le))))
        };
        let compared = match self.is_writable {
            true => size_of::<FileHeader64<Le>>(),
            false => first_page(file).len(),
        };
        code(&own) == code(file)
            && match own.build_id.is_empty() {
                true => self.bytes.get(..compared) == file.bytes().get(..compared),
                false => own.build_id == file.build_id,
            }
    }
}

fn first_page(elf: &Elf) -> &[u8] {
    &elf.bytes()[..elf.bytes().len().min(PAGE as usize)]
}
