//! One process's core. Only its headers and notes are held in memory.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::libc::AT_EXECFN;
use whyhang_model::gap::{CoreDefect, PostmortemReason, SkipReason};
use whyhang_model::{Gap, GapKind};

use super::compression::Compression;
use super::layout::CoreLayout;
use super::notes::Notes;
use super::unpacked::UnpackedCore;
use crate::files::open_regular;
use crate::memory::{Memory, read_in_pieces};
use crate::process::MAX_ENVIRONMENT_BYTES;

/// The main thread's stack is among so many at the end of user space.
const LAST_MAPPINGS: usize = 4;

pub struct CoreFile {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub layout: CoreLayout,
    pub notes: Notes,
    content: Content,
}

/// It is addressed by the offsets in the unpacked core.
enum Content {
    Plain(File),
    Compressed(UnpackedCore),
}

impl Memory for Content {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        read_in_pieces(offset, buffer, |offset, buffer| match self {
            Self::Plain(file) => file.read_at(buffer, offset).unwrap_or(0),
            Self::Compressed(unpacked) => unpacked.read_at(offset, buffer),
        })
    }
}

impl CoreFile {
    /// Reads the headers and the notes. A compressed core is unpacked to its end.
    pub fn open(path: &Path) -> Result<Self, SkipReason> {
        let (file, metadata) = open_regular(path).ok_or(SkipReason::Vanished)?;
        let compression = Compression::of(&file);
        let mut stream = compression.stream(&file);
        let layout = CoreLayout::read(&mut stream).ok_or(SkipReason::Changed)?;
        let unpacked =
            (compression != Compression::Plain).then(|| UnpackedCore::unpack(&mut stream, &layout));
        drop(stream);
        let unpacked = unpacked
            .transpose()
            .map_err(|error| SkipReason::CannotUnpack(error.to_string()))?;
        let content = unpacked.map_or(Content::Plain(file), Content::Compressed);
        Ok(Self {
            path: path.to_owned(),
            notes: Notes::read(&content, layout.architecture, &layout.notes),
            metadata,
            layout,
            content,
        })
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.content, Content::Compressed(_))
    }

    fn length(&self) -> u64 {
        match &self.content {
            Content::Plain(_) => self.metadata.len(),
            Content::Compressed(unpacked) => unpacked.length,
        }
    }

    /// The driver's description of AMD's GPUs and their queues, if the core has all of it.
    pub fn amd_gpu_state(&self) -> Option<Vec<u8>> {
        let in_file = self.notes.amd_gpu_state.as_ref()?;
        let length = (in_file.end - in_file.start) as usize;
        Some(self.content.bytes(in_file.start, length)).filter(|bytes| bytes.len() == length)
    }

    pub fn is_cut_off(&self) -> bool {
        !self.layout.is_whole || self.length() < self.layout.end()
    }

    /// Whose it is. systemd keeps everyone's cores as root's files, and root's word holds.
    pub fn owner(&self) -> u32 {
        match (self.metadata.uid(), &self.notes.process) {
            (0, Some(process)) => process.uid,
            (uid, _) => uid,
        }
    }

    /// The one that the process was started with: the strings at the top of its first stack,
    /// which end with the program's path. None if the core has lost them. Without its notes,
    /// `is_plausible` picks among the places where they may be.
    pub fn environment(&self, is_plausible: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let strings_before = |end: u64| {
            let stack = self.layout.find(end.checked_sub(1)?)?.memory.start;
            let start = stack.max(end.saturating_sub(MAX_ENVIRONMENT_BYTES));
            // Few are longer, and a deep stack lies right below.
            let found = [start.max(end.saturating_sub(64 << 10)), start].into_iter();
            let found = found.map(|start| (self.bytes(start, (end - start) as usize), end - start));
            let mut whole = found.filter(|(bytes, length)| bytes.len() as u64 == *length);
            whole.find_map(|(bytes, _)| {
                let first = memchr::memmem::rfind(&bytes, b"\0\0")?;
                Some(bytes[first..].to_vec())
            })
        };
        if let Some(path) = self.notes.auxiliary(AT_EXECFN) {
            return strings_before(path);
        }
        // gcore writes the notes last, so a core may have lost only them.
        let ends = self.layout.segments.iter().rev().map(|s| s.memory.end);
        let ends = ends
            .filter(|&end| end <= self.notes.architecture.user_space_end())
            .take(LAST_MAPPINGS);
        let mut candidates = ends.filter_map(|end| strings_before(end.checked_sub(8)?));
        candidates.find(|environment| is_plausible(environment))
    }

    /// Notes that nothing could be read at `address`.
    pub fn miss(&self, address: u64) {
        if let (Content::Compressed(unpacked), Some(rest)) =
            (&self.content, self.layout.in_file(address))
        {
            unpacked.miss(rest.start);
        }
    }

    /// What is wrong with the file, as far as it has been read.
    pub fn gap(&self) -> Option<Gap> {
        let unpacked = match &self.content {
            Content::Compressed(unpacked) => Some(unpacked),
            Content::Plain(_) => None,
        };
        let is_damaged =
            self.notes.is_damaged || unpacked.is_some_and(|unpacked| unpacked.is_damaged);
        let has_stacks = self.notes.has_stacks();
        let defect = if self.is_cut_off() {
            match has_stacks {
                true => CoreDefect::CutOff,
                false => CoreDefect::CutOffBeforeNotes,
            }
        } else if self.notes.threads.is_empty() {
            CoreDefect::NoThreads
        } else if is_damaged {
            CoreDefect::Damaged
        } else if self.notes.files.is_empty() {
            CoreDefect::NoFileList
        } else if unpacked.is_some_and(UnpackedCore::was_missed) {
            CoreDefect::PartlyUnpacked
        } else {
            return None;
        };
        let kind = match has_stacks {
            true => GapKind::PartialStack,
            false => GapKind::Unobserved,
        };
        Some(Gap::new(kind, PostmortemReason::DefectiveCore(defect)))
    }
}

/// Only what the file itself holds.
impl Memory for CoreFile {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        read_in_pieces(address, buffer, |address, buffer| {
            self.layout.in_file(address).map_or(0, |rest| {
                let length = (rest.end - rest.start).min(buffer.len() as u64) as usize;
                self.content.read(rest.start, &mut buffer[..length])
            })
        })
    }
}
