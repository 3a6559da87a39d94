//! Files whose paths a target has chosen.

pub mod limit;
mod user_namespace;

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::libc;
use nix::sys::stat::{FileStat, Mode, fstat, stat};

/// A regular file with its status, for which not every file system can be asked again.
pub struct OpenFile {
    pub file: File,
    /// As we would name it.
    pub path: PathBuf,
    pub status: FileStatus,
}

#[derive(Clone, Copy)]
pub struct FileStatus {
    pub device: u64,
    pub inode: u64,
    pub length: u64,
    pub modified: Option<SystemTime>,
    /// None if it is known only as another namespace numbers its users.
    pub owner: Option<u32>,
}

impl OpenFile {
    /// Like [`open_regular`], but without `statx`, which an image's FUSE may never answer.
    pub fn at(path: &Path) -> Option<Self> {
        let is_regular = |found: &FileStat| found.st_mode & libc::S_IFMT == libc::S_IFREG;
        stat(path).ok().filter(is_regular)?;
        let file = open_without_waiting(path)?;
        let found = fstat(&file).ok().filter(is_regular)?;
        let seconds = u64::try_from(found.st_mtime).unwrap_or(0);
        let age = Duration::new(seconds, found.st_mtime_nsec as u32);
        let status = FileStatus {
            device: found.st_dev,
            inode: found.st_ino,
            length: found.st_size.cast_unsigned(),
            modified: SystemTime::UNIX_EPOCH.checked_add(age),
            owner: Some(found.st_uid),
        };
        let path = path.to_owned();
        Some(Self { file, path, status })
    }

    /// The file that a process finds at `path`. `root` is its `/proc/PID/root`, or a plain folder.
    pub fn below(root: &Path, path: &Path) -> Option<Self> {
        let joined = root.join(path.strip_prefix("/").unwrap_or(path));
        if !root.starts_with("/proc") {
            return Self::at(&joined);
        }
        // A plain lookup would follow an absolute link out of the container.
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let how = OpenHow::new()
            .flags(flags)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT);
        let found = open(root, flags, Mode::empty()).and_then(|root| openat2(root, path, how));
        let was_refused = matches!(found, Err(Errno::EACCES));
        let opened = match found {
            Err(Errno::ENOENT | Errno::ENOTDIR) => return None,
            Ok(found) => Self::at(format!("/proc/self/fd/{}", found.as_raw_fd()).as_ref()),
            Err(Errno::EACCES) => None,
            // Linux before 5.6 lacks that call.
            Err(_) => Self::at(&joined),
        };
        let is_refused = || was_refused || matches!(stat(&joined), Err(Errno::EACCES));
        let (file, status) = match opened {
            Some(Self { file, status, .. }) => (file, status),
            None if is_refused() => user_namespace::open(root, path)?,
            None => return None,
        };
        let path = joined;
        Some(Self { file, path, status })
    }
}

/// Opens a path that the target chose: a FIFO must not block us, nor a device be touched.
pub fn open_regular(path: &Path) -> Option<(File, Metadata)> {
    path.metadata().ok().filter(Metadata::is_file)?;
    let file = open_without_waiting(path)?;
    let metadata = file.metadata().ok().filter(Metadata::is_file)?;
    Some((file, metadata))
}

fn open_without_waiting(path: &Path) -> Option<File> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()
}
