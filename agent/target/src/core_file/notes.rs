//! What a core says of its process: threads, signal, and mapped files. The offsets are those of
//! Linux's `elf_prstatus`, `elf_prpsinfo` and `siginfo_t` on 64-bit machines.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::libc;
use whyhang_model::Pid;

use crate::arch::{Architecture, DumpedRegisters};
use crate::memory::Memory;

const MAX_THREADS: usize = 1 << 14;
const MAX_NOTES: usize = 32 * MAX_THREADS;
/// The kernel's own limit for the list of files is 16 MiB at most.
const MAX_NOTE_BYTES: u32 = 32 << 20;

const NT_PRSTATUS: u32 = 1;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_SIGINFO: u32 = 0x5349_4749;
const NT_FILE: u32 = 0x4649_4c45;
const NT_AMDGPU_CORE_STATE: u32 = 33;

#[derive(Default)]
pub struct Notes {
    pub architecture: Architecture,
    pub process: Option<ProcessNote>,
    /// The one that took the signal comes first.
    pub threads: Vec<ThreadNote>,
    /// What ended the process. A debugger's dump of a living one has none.
    pub signal: Option<i32>,
    pub signal_info: Option<SignalInfo>,
    pub files: Vec<FileMapping>,
    auxiliary: Vec<u8>,
    pub has_amd_gpu: bool,
    /// Where in the file the driver's description of the GPUs and their queues is.
    pub(super) amd_gpu_state: Option<Range<u64>>,
    pub is_damaged: bool,
}

#[derive(Clone)]
pub struct ProcessNote {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub uid: u32,
    pub name: String,
}

pub struct ThreadNote {
    pub tid: Pid,
    pub dumped: DumpedRegisters,
}

#[derive(Clone, Copy)]
pub struct SignalInfo {
    pub number: i32,
    /// Above zero if the kernel sent it.
    pub code: i32,
    pub sender: Pid,
    /// It shares its place with `sender`.
    pub address: u64,
}

pub struct FileMapping {
    pub memory: Range<u64>,
    pub offset: u64,
    pub path: PathBuf,
    pub deleted: bool,
}

fn int(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Notes {
    /// `file` is addressed by the offsets in the core.
    pub fn read(file: &impl Memory, architecture: Architecture, places: &[Range<u64>]) -> Self {
        let (mut notes, mut budget) = (Self::default(), 0..MAX_NOTES);
        notes.architecture = architecture;
        for place in places {
            let mut at = place.start;
            while at < place.end {
                match budget.next().and_then(|_| notes.read_one(file, at)) {
                    Some(next) if next <= place.end => at = next,
                    _ => {
                        notes.is_damaged = true;
                        break;
                    }
                }
            }
        }
        notes
    }

    /// Gives the place of the next note.
    fn read_one(&mut self, file: &impl Memory, at: u64) -> Option<u64> {
        let header = file.array::<12>(at)?;
        let [name_length, length, kind] = [0, 4, 8].map(|at| int(&header, at).unwrap_or(0) as u32);
        let padded = |length: u32| u64::from(length).next_multiple_of(4);
        let start = at.checked_add(12 + padded(name_length))?;
        let content = || {
            let bytes = (length <= MAX_NOTE_BYTES).then(|| file.bytes(start, length as usize));
            bytes.filter(|bytes| bytes.len() == length as usize)
        };
        match (&file.bytes(at + 12, name_length.min(8) as usize)[..], kind) {
            (b"CORE\0", NT_PRSTATUS) => self.add_thread(&content()?)?,
            (b"CORE\0", NT_PRPSINFO) => self.process = Some(ProcessNote::parse(&content()?)?),
            (b"CORE\0", NT_SIGINFO) if self.signal_info.is_none() => {
                self.signal_info = SignalInfo::parse(&content()?);
            }
            (b"CORE\0", NT_AUXV) => self.auxiliary = content()?,
            (b"CORE\0", NT_FILE) => self.files = files(&content()?)?,
            (b"AMDGPU\0" | b"AMDGPU\0\0", _) => {
                self.has_amd_gpu = true;
                if kind == NT_AMDGPU_CORE_STATE && length <= MAX_NOTE_BYTES {
                    let end = start.checked_add(length.into())?;
                    self.amd_gpu_state.get_or_insert(start..end);
                }
            }
            (b"CORE\0" | b"LINUX\0", _) => {
                if let Some(thread) = self.threads.last_mut() {
                    let start = |wanted: usize| file.bytes(start, wanted.min(length as usize));
                    thread.dumped.add_note(kind, start);
                }
            }
            _ => {}
        }
        start.checked_add(padded(length))
    }

    fn add_thread(&mut self, status: &[u8]) -> Option<()> {
        let dumped = DumpedRegisters::parse(self.architecture, status.get(112..)?)?;
        if self.threads.is_empty() {
            self.signal = Some(int(status, 12)? & 0xffff).filter(|&number| number != 0);
        }
        let tid = Pid(int(status, 32)?);
        (self.threads.len() < MAX_THREADS).then(|| self.threads.push(ThreadNote { tid, dumped }))
    }

    /// An entry of the auxiliary vector, such as `AT_PHDR`.
    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        let mut entries = self.auxiliary.chunks_exact(16);
        word(entries.find(|entry| word(entry, 0) == Some(key))?, 8)
    }

    /// Without the files, no address means anything.
    pub fn has_stacks(&self) -> bool {
        !self.threads.is_empty() && !self.files.is_empty()
    }

    pub fn pid(&self) -> Option<Pid> {
        let first = self.threads.first().map(|thread| thread.tid);
        self.process.as_ref().map(|process| process.pid).or(first)
    }

    pub fn executable(&self) -> Option<&FileMapping> {
        let headers = self.auxiliary(libc::AT_PHDR).unwrap_or(0);
        let found = self
            .files
            .iter()
            .find(|file| file.memory.contains(&headers));
        found.or(self.files.first())
    }
}

impl ProcessNote {
    fn parse(info: &[u8]) -> Option<Self> {
        let name = info.get(40..56)?.split(|&byte| byte == 0).next()?;
        Some(Self {
            uid: int(info, 16)? as u32,
            pid: Pid(int(info, 24)?),
            parent: Pid(int(info, 28)?),
            group: Pid(int(info, 32)?),
            name: String::from_utf8_lossy(name).into_owned(),
        })
    }
}

impl SignalInfo {
    pub fn parse(info: &[u8]) -> Option<Self> {
        Some(Self {
            number: int(info, 0)?,
            code: int(info, 8)?,
            sender: Pid(int(info, 16)?),
            address: word(info, 16)?,
        })
    }
}

/// A count and a page size, then start, end and offset in pages for each, then all the paths.
fn files(note: &[u8]) -> Option<Vec<FileMapping>> {
    let (count, unit) = (word(note, 0)? as usize, word(note, 8)?);
    let (table, paths) = note[16..].split_at_checked(count.checked_mul(24)?)?;
    let entries = table.chunks_exact(24).zip(paths.split(|&byte| byte == 0));
    let mappings = entries.map(|(entry, path)| {
        let kept = path.strip_suffix(b" (deleted)");
        Some(FileMapping {
            memory: word(entry, 0)?..word(entry, 8)?,
            offset: word(entry, 16)?.checked_mul(unit)?,
            path: OsStr::from_bytes(kept.unwrap_or(path)).into(),
            deleted: kept.is_some(),
        })
    });
    mappings.collect()
}
