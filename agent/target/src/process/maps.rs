//! A process's address space, from `/proc/PID/maps` or a core file.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc::PATH_MAX;
use whyhang_model::Pid;

use super::map_query::{self, Region};

/// Linux allows 65,530 by default; sites that raise it go to about a million.
const MAX_MAPPINGS: usize = 1 << 22;

/// A file as a process maps it. The path may lead to another file by now, or to none.
#[derive(Debug, Eq)]
pub struct MappedFile {
    pub device: u64,
    pub inode: u64,
    pub path: PathBuf,
    pub deleted: bool,
}

impl MappedFile {
    pub fn name(&self) -> Cow<'_, str> {
        // Each reader looks through the names of all files of each rank, and `Path` is slow at it.
        let path = self.path.as_os_str().as_bytes();
        let name = &path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..];
        str::from_utf8(name).map_or_else(|_| String::from_utf8_lossy(name), Cow::Borrowed)
    }

    pub fn is_vdso(&self) -> bool {
        self.inode == 0
    }

    fn key(&self) -> (u64, u64, bool, &OsStr) {
        (self.inode, self.device, self.deleted, self.path.as_os_str())
    }
}

impl PartialEq for MappedFile {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Hash for MappedFile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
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
        match Self::query(&file, &share) {
            Ok(maps) => Ok(maps),
            Err(_) => Self::parse(BufReader::new(file), share),
        }
    }

    /// It fails on kernels that have only the text.
    fn query(maps: &File, share: impl Fn(MappedFile) -> Arc<MappedFile>) -> nix::Result<Self> {
        let (mut mappings, mut address) = (Vec::<Mapping>::with_capacity(512), 0);
        let mut name = [0; PATH_MAX as usize];
        for _ in 0..MAX_MAPPINGS {
            let mut region = match map_query::at_or_above(maps, address, &mut []) {
                Err(Errno::ENOENT) => break,
                found => found?,
            };
            // The second answer counts as a whole, since the process may have changed meanwhile.
            if needs_name(&region, mappings.last()) {
                region = map_query::at_or_above(maps, region.start, &mut name)?;
            }
            address = region.end;
            mappings.extend(mapping(&region, mappings.last(), &share));
        }
        mappings.shrink_to_fit();
        // Mappings that were joined meanwhile overlap those before them.
        let is_ordered = mappings.is_sorted_by(|one, next| one.end <= next.start);
        is_ordered.then_some(Self(mappings)).ok_or(Errno::EAGAIN)
    }

    fn parse(
        mut text: impl BufRead,
        share: impl Fn(MappedFile) -> Arc<MappedFile>,
    ) -> io::Result<Self> {
        let (mut mappings, mut line) = (Vec::<Mapping>::new(), Vec::new());
        while mappings.len() < MAX_MAPPINGS && text.read_until(b'\n', &mut line)? > 0 {
            let region = parse_line(line.strip_suffix(b"\n").unwrap_or(&line));
            mappings.extend(region.and_then(|it| mapping(&it, mappings.last(), &share)));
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

/// The file of the mapping before, if `region` is a further part of it.
fn continued<'a>(region: &Region, previous: Option<&'a Mapping>) -> Option<&'a Arc<MappedFile>> {
    let file = previous?.file.as_ref()?;
    ((file.device, file.inode) == (region.device, region.inode)).then_some(file)
}

fn needs_name(region: &Region, previous: Option<&Mapping>) -> bool {
    match region.inode {
        0 => region.executable,
        _ => !region.shared && continued(region, previous).is_none(),
    }
}

fn mapping(
    region: &Region,
    previous: Option<&Mapping>,
    share: impl Fn(MappedFile) -> Arc<MappedFile>,
) -> Option<Mapping> {
    (region.readable || region.executable).then_some(())?;
    let is_file = (region.inode != 0 && !region.shared) || region.name == b"[vdso]";
    let new = || {
        let kept = region.name.strip_suffix(b" (deleted)");
        share(MappedFile {
            device: region.device,
            inode: region.inode,
            path: Path::new(OsStr::from_bytes(kept.unwrap_or(region.name))).to_owned(),
            deleted: kept.is_some(),
        })
    };
    Some(Mapping {
        start: region.start,
        end: region.end,
        offset: region.offset,
        executable: region.executable,
        file: is_file.then(|| continued(region, previous).map_or_else(new, Arc::clone)),
    })
}

/// Reads `start-end perms offset major:minor inode path`.
fn parse_line(mut rest: &[u8]) -> Option<Region<'_>> {
    let (start, end) = (number(&mut rest, 16)?, number(&mut rest, 16)?);
    let (&[read, _, execute, sharing, _], mut rest) = rest.split_first_chunk()?;
    Some(Region {
        start,
        end,
        offset: number(&mut rest, 16)?,
        device: nix::sys::stat::makedev(number(&mut rest, 16)?, number(&mut rest, 16)?),
        inode: number(&mut rest, 10)?,
        readable: read == b'r',
        executable: execute == b'x',
        shared: sharing != b'p',
        name: rest.trim_ascii_start(),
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
        assert_eq!(file.name(), "a\u{fffd}.so");
    }

    #[test]
    fn queries_give_what_the_text_gives() {
        use std::process::{Command, Stdio};

        let folder = tempfile::tempdir().unwrap();
        let script = "cp /bin/sh 'a shell'; exec './a shell' -c 'rm a*; echo; read line'";
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(&folder);
        let shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = shell.spawn().unwrap();
        io::Read::read_exact(shell.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let file = File::open(format!("/proc/{}/maps", shell.id())).unwrap();
        let queried = Maps::query(&file, Arc::new);
        let parsed = Maps::parse(BufReader::new(file), Arc::new).unwrap();
        shell.wait().unwrap();
        if queried.as_ref().err() == Some(&Errno::ENOTTY) {
            return;
        }
        let list = |maps: Maps| {
            // x86-64's `[vsyscall]` is the kernel's, and only in the text.
            let own = maps.0.into_iter().filter(|it| it.start < 1 << 63);
            Vec::from_iter(own.map(|it| (it.start, it.end, it.offset, it.executable, it.file)))
        };
        let has = |wanted: fn(&MappedFile) -> bool| parsed.code().any(|(_, file)| wanted(file));
        assert!(has(|it| it.deleted && it.name() == "a shell") && has(MappedFile::is_vdso));
        assert_eq!(list(queried.unwrap()), list(parsed));
    }
}
