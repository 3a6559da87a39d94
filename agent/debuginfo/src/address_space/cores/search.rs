//! Finding the very build of a binary that a core's process had mapped. Files are only read.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::LittleEndian as Le;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::ProgramHeader;
use whyhang_model::{Gap, GapKind};
use whyhang_recorder_abi::RECORDER_NAME;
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

/// The core that asks.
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
        head: &FirstPage,
        asker: &CoreLocation,
    ) -> Result<LoadedFile, Gap> {
        let mut candidates = self.candidates(&file.path, head.is_executable);
        candidates.extend(file.path.file_name().map(|name| asker.folder.join(name)));
        let mut others = Vec::new();
        let opened = candidates
            .iter()
            .filter_map(|path| Some(Elf::open(path)?.0));
        // `run` may have removed its copy of the recorder.
        let own = (file.name().starts_with(RECORDER_NAME))
            .then(|| Elf::from_bytes(self.recorder.to_vec()));
        for elf in own.flatten().into_iter().chain(opened) {
            if head.is_of(&elf) {
                return Ok(LoadedFile {
                    gap: doubt(file, head, &elf, asker),
                    site: self.site(file, head.is_executable.then_some(&elf.path)),
                    elf,
                });
            }
            others.extend(elf.modified.map(|_| elf.path));
        }
        let why = match others.first() {
            Some(other) => refusal(other, head),
            None => format!("{} is missing or unreadable", file.path.display()),
        };
        let remedy = match head.is_executable {
            true => "Give the build that ran with --exe.",
            false => "Give a folder with the job's own files with --sysroot.",
        };
        let why = why + ", so its frames have no names or lines";
        Err(Gap::worded(GapKind::Symbols, why, remedy))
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

pub fn refusal(path: &Path, head: &FirstPage) -> String {
    let found = Elf::open(path).map(|(elf, _)| elf.build_id);
    let hex = |id: &[u8]| String::from_iter(id.iter().take(6).map(|byte| format!("{byte:02x}")));
    let difference = match (head.elf().build_id, found.unwrap_or_default()) {
        (wanted, _) if wanted.is_empty() => {
            "its headers differ, and the core has no build-id".into()
        }
        (_, found) if found.is_empty() => "it lacks the core's build-id".into(),
        (wanted, found) if wanted == found => "it has the build-id, but not the code".into(),
        (wanted, found) => format!("its build-id is {}…, not {}…", hex(&found), hex(&wanted)),
    };
    format!(
        "{} is not the build that ran ({difference})",
        path.display()
    )
}

/// Why a file that fits may still be another build.
fn doubt(file: &MappedFile, head: &FirstPage, elf: &Elf, asker: &CoreLocation) -> Option<Gap> {
    let is_newer = elf.modified.is_some() && (file.deleted || elf.modified > asker.written);
    let (reason, remedy) = if !head.is_from_core {
        (
            "the core lacks its build-id",
            "Check that it has not changed. Whole cores have build-ids if bit 4 of \
             /proc/self/coredump_filter is set.",
        )
    } else if is_newer && head.elf().build_id.is_empty() {
        (
            "it has no build-id, and was written since",
            "Check that it is a mere copy. Link with -Wl,--build-id next time.",
        )
    } else {
        return None;
    };
    let path = elf.path.display();
    let why = format!("{path} was used for names and lines, but may be another build: {reason}");
    Some(Gap::worded(GapKind::Symbols, why, remedy))
}

impl FirstPage {
    /// It has the binary's layout and build-id, and no more.
    pub fn elf(&self) -> Elf {
        Elf::from_segments(self.page.clone()).unwrap_or_default()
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
                true => self.page.get(..compared) == file.bytes().get(..compared),
                false => own.build_id == file.build_id,
            }
    }
}

fn first_page(elf: &Elf) -> &[u8] {
    &elf.bytes()[..elf.bytes().len().min(PAGE as usize)]
}
