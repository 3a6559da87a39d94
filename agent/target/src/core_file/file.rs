//! One process's core. Only its headers and notes are held in memory.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::libc::AT_EXECFN;
use whyhang_model::{Gap, GapKind};

use super::compression::Compression;
use super::layout::CoreLayout;
use super::notes::Notes;
use super::unpacked::UnpackedCore;
use crate::files::open_regular;
use crate::memory::{Memory, read_in_pieces};
use crate::process::MAX_ENVIRONMENT_BYTES;

/// The main thread's stack is the last mapping below this, or nearly the last.
const USER_SPACE_END: u64 = 1 << 47;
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
    /// The error says why it is passed over.
    pub fn open(path: &Path) -> Result<Self, String> {
        let (file, metadata) = open_regular(path).ok_or("it can no longer be opened")?;
        let compression = Compression::of(&file);
        let mut stream = compression.stream(&file);
        let layout = CoreLayout::read(&mut stream).ok_or("it has changed since it was listed")?;
        let unpacked =
            (compression != Compression::Plain).then(|| UnpackedCore::fill(&mut stream, &layout));
        drop(stream);
        let unpacked = unpacked.transpose().map_err(|error| {
            format!("it cannot be unpacked: {error}; set TMPDIR to a folder with 1.2 GiB of room")
        })?;
        let content = unpacked.map_or(Content::Plain(file), Content::Compressed);
        Ok(Self {
            path: path.to_owned(),
            notes: Notes::read(&content, &layout.notes),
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
            .filter(|&end| end <= USER_SPACE_END)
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
        const COPY: &str = "Copy it again from where it was written.";
        let unpacked = match &self.content {
            Content::Compressed(unpacked) => Some(unpacked),
            Content::Plain(_) => None,
        };
        let is_damaged =
            self.notes.is_damaged || unpacked.is_some_and(|unpacked| unpacked.is_damaged);
        let has_stacks = self.notes.has_stacks();
        let (why, remedy) = if self.is_cut_off() {
            let why = match has_stacks {
                true => "its core is cut off, so frames and queues may be missing",
                false => "its core is cut off before the list of its threads and files",
            };
            let remedy = "Copy it again, or raise `ulimit -c` and systemd's ExternalSizeMax, and \
                          dump to a file system with room.";
            (why, remedy)
        } else if self.notes.threads.is_empty() {
            ("its core is damaged, and lists no thread", COPY)
        } else if is_damaged {
            ("its core is damaged, so what it shows may be wrong", COPY)
        } else if self.notes.files.is_empty() {
            let remedy =
                "Linux leaves a very long list out; raise kernel.core_file_note_size_limit.";
            ("its core does not list the files that were mapped", remedy)
        } else if unpacked.is_some_and(UnpackedCore::was_missed) {
            let why = "its core is so large that only a part was unpacked, and more was needed";
            (why, "Unpack it yourself, and give that file.")
        } else {
            return None;
        };
        let kind = match has_stacks {
            true => GapKind::PartialStack,
            false => GapKind::Unobserved,
        };
        Some(Gap::worded(kind, why, remedy))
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
