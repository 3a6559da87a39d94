//! A process's address space, from `/proc/PID/maps` or a core file.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use whyhang_model::Pid;

/// Linux allows 65,530 by default; sites that raise it go to about a million.
const MAX_MAPPINGS: usize = 1 << 22;

/// A file as a process maps it. The path may lead to another file by now, or to none.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub device: u64,
    pub inode: u64,
    pub path: PathBuf,
    pub deleted: bool,
}

impl MappedFile {
    pub fn name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    pub fn is_vdso(&self) -> bool {
        self.inode == 0
    }
}

pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub executable: bool,
    /// Set for private mappings of files, and for the vDSO.
    pub file: Option<Arc<MappedFile>>,
}

/// The readable or executable mappings, in ascending order.
#[derive(Default)]
pub struct Maps(Vec<Mapping>);

impl Maps {
    /// `share` may swap a file for an equal one, so that ranks keep one copy between them.
    pub fn read(pid: Pid, share: impl Fn(MappedFile) -> Arc<MappedFile>) -> io::Result<Self> {
        let file = File::open(format!("/proc/{pid}/maps"))?;
        Self::parse(BufReader::new(file), share)
    }

    fn parse(
        mut text: impl BufRead,
        share: impl Fn(MappedFile) -> Arc<MappedFile>,
    ) -> io::Result<Self> {
        let (mut mappings, mut line) = (Vec::<Mapping>::new(), Vec::new());
        while mappings.len() < MAX_MAPPINGS && text.read_until(b'\n', &mut line)? > 0 {
            let previous = mappings.last().and_then(|mapping| mapping.file.as_ref());
            let mapping = parse_line(line.strip_suffix(b"\n").unwrap_or(&line), previous, &share);
            mappings.extend(mapping);
            line.clear();
        }
        mappings.shrink_to_fit();
        Ok(Self(mappings))
    }

    /// Of mappings that overlap, the first is kept.
    pub fn new(mut mappings: Vec<Mapping>) -> Self {
        mappings.retain(|mapping| mapping.start < mapping.end);
        mappings.sort_by_key(|mapping| mapping.start);
        mappings.dedup_by(|next, kept| next.start < kept.end);
        Self(mappings)
    }

    /// The bits that this process's addresses can have. Its first stack is at the end of them.
    pub fn address_bits(&self) -> u64 {
        let last = self.0.last().map_or(u64::MAX, |mapping| mapping.end - 1);
        u64::MAX.unbounded_shr(last.leading_zeros())
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.0.partition_point(|mapping| mapping.end <= address);
        self.0.get(index).filter(|mapping| mapping.start <= address)
    }

    pub fn of_file<'a>(&'a self, file: &'a MappedFile) -> impl Iterator<Item = &'a Mapping> {
        (self.0.iter()).filter(move |mapping| mapping.file.as_deref() == Some(file))
    }

    /// The executable mappings of files.
    pub fn code(&self) -> impl Iterator<Item = (&Mapping, &Arc<MappedFile>)> {
        let executable = self.0.iter().filter(|mapping| mapping.executable);
        executable.filter_map(|mapping| Some((mapping, mapping.file.as_ref()?)))
    }
}

/// Reads `start-end perms offset major:minor inode path`.
fn parse_line(
    line: &[u8],
    previous: Option<&Arc<MappedFile>>,
    share: impl Fn(MappedFile) -> Arc<MappedFile>,
) -> Option<Mapping> {
    let mut rest = line;
    let (start, end) = (number(&mut rest, 16)?, number(&mut rest, 16)?);
    let (&[read, _, execute, sharing, _], mut rest) = rest.split_first_chunk()?;
    if read != b'r' && execute != b'x' {
        return None;
    }
    let offset = number(&mut rest, 16)?;
    let device = nix::sys::stat::makedev(number(&mut rest, 16)?, number(&mut rest, 16)?);
    let inode = number(&mut rest, 10)?;
    let path = rest.trim_ascii_start();
    let is_file = (inode != 0 && sharing == b'p') || path == b"[vdso]";
    let file = is_file.then(|| match previous {
        Some(file) if (file.device, file.inode) == (device, inode) => Arc::clone(file),
        _ => {
            let kept = path.strip_suffix(b" (deleted)");
            share(MappedFile {
                device,
                inode,
                path: Path::new(OsStr::from_bytes(kept.unwrap_or(path))).to_owned(),
                deleted: kept.is_some(),
            })
        }
    });
    Some(Mapping {
        start,
        end,
        offset,
        executable: execute == b'x',
        file,
    })
}

/// Takes a number and the separator after it off the front of `text`.
fn number(text: &mut &[u8], radix: u32) -> Option<u64> {
    let mut value = 0u64;
    while let Some((&byte, rest)) = text.split_first() {
        *text = rest;
        let Some(digit) = char::from(byte).to_digit(radix) else {
            break;
        };
        value = value.checked_mul(radix.into())?.checked_add(digit.into())?;
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_odd_paths_and_skips_guard_pages() {
        let text = b"1000-2000 r-xp 00003000 fe:01 77    /my dir/a\xff.so (deleted)\n\
                     2000-3000 ---p 00000000 00:00 0 \n\
                     3000-4000 rw-p 00000000 00:00 0 \n";
        let maps = Maps::parse(&text[..], Arc::new).unwrap();
        let code = maps.find(0x1fff).unwrap();
        let file = code.file.as_ref().unwrap();
        assert!(code.executable && file.deleted);
        assert_eq!((code.offset, file.inode), (0x3000, 77));
        assert_eq!(file.path.as_os_str().as_bytes(), b"/my dir/a\xff.so");
        assert!(maps.find(0x2000).is_none());
        assert!(maps.find(0x3000).unwrap().file.is_none());
    }
}
