//! The pipes and folders that dumps need. Each name ends in a host and the process that it serves.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Once;

use nix::unistd::{geteuid, gethostname};
use tempfile::TempDir;
use whyhang_target::process::task::Stat;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;

use super::sys;

/// The one folder that every host has before any agent has been there.
pub const FOLDER: &str = "/tmp";
pub const PREFIX: &str = "whyhang-gpu-";
const PRIVATE: u32 = 0o700;

/// The folder that `run --gpu` named for a rank's core. It exists only during a dump.
pub struct CoreFolder<'a>(&'a Path);

impl<'a> CoreFolder<'a> {
    /// None for a folder of the user's choice.
    pub fn make(path: &'a Path, owner: u32) -> io::Result<Option<Self>> {
        let name = path.file_name().unwrap_or_default();
        if !name.as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            return Ok(None);
        }
        // A dump that was interrupted may have left it.
        let is_private =
            |it: fs::Metadata| it.is_dir() && (it.uid(), it.mode() & 0o777) == (owner, PRIVATE);
        if !path.symlink_metadata().is_ok_and(is_private) {
            DirBuilder::new().mode(PRIVATE).create(path)?;
        }
        Ok(Some(Self(path)))
    }
}

impl Drop for CoreFolder<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.0);
    }
}

pub fn own_folder() -> io::Result<TempDir> {
    let suffix = format!(".{}.{}", gethostname()?.display(), std::process::id());
    (tempfile::Builder::new().prefix(PREFIX).suffix(&suffix))
        .permissions(Permissions::from_mode(PRIVATE))
        .tempdir_in(FOLDER)
}

/// A rank that is killed leaves its pipe, and a dump that is interrupted its folder.
pub fn sweep_at_exit() {
    extern "C" fn sweep_with_timeout() {
        timeout::run(READ_TIMEOUT, sweep);
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| sys::at_exit(sweep_with_timeout));
}

fn sweep() -> Option<()> {
    let host = format!(".{}", gethostname().ok()?.to_str()?);
    let is_left_over = |entry: &fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (start, pid) = name.strip_prefix(PREFIX)?.rsplit_once('.')?;
        let (owner, pid) = (entry.metadata().ok()?.uid(), pid.parse::<u32>().ok()?);
        let is_gone = pid == std::process::id()
            || Stat::read(&format!("/proc/{pid}/stat")).is_none_or(|stat| stat.is_dead());
        Some(is_gone && start.ends_with(&host) && owner == geteuid().as_raw())
    };
    let entries = fs::read_dir(FOLDER).ok()?.flatten();
    for entry in entries.filter(|entry| is_left_over(entry) == Some(true)) {
        let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
    }
    Some(())
}
