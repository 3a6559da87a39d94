//! Putting the recorder where this host's ranks can load it.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::sys::statvfs::{FsFlags, statvfs};
use whyhang_model::RecorderSetupError;
use whyhang_recorder_abi::RECORDER_NAME;
use whyhang_target::sync::lock;
use whyhang_target::timeout;
use whyhang_target::timeout::{READ_TIMEOUT, Unfinished};

use super::RECORDER;

static TEMPORARY: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Gives the library's path. A `temporary` one goes, with its folder, when the agent does.
pub fn install(folder: &Path, temporary: bool) -> Result<PathBuf, RecorderSetupError> {
    let path = folder.join(format!(
        "{RECORDER_NAME}-{:08x}.so",
        crc32fast::hash(RECORDER)
    ));
    lock(&TEMPORARY).extend(temporary.then(|| path.clone()));
    let folder = folder.to_owned();
    let written = timeout::try_run(READ_TIMEOUT, move || write(&folder, &path).map(|()| path));
    written.unwrap_or_else(|why| match why {
        Unfinished::TimedOut => Err(RecorderSetupError::TimedOut),
        Unfinished::Failed(fault) => Err(RecorderSetupError::OwnFault(fault)),
    })
}

fn write(folder: &Path, path: &Path) -> Result<(), RecorderSetupError> {
    if path.to_string_lossy().contains([' ', ':']) {
        return Err(RecorderSetupError::SeparatorInPath);
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let mount = statvfs(folder).map_err(io::Error::from)?;
    if mount.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(RecorderSetupError::FolderIsNoexec);
    }
    if folder.metadata()?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(RecorderSetupError::FolderOfOtherUser);
    }
    // Running jobs have the file mapped, so it is replaced and never rewritten.
    if !fs::read(path).is_ok_and(|present| present == RECORDER) {
        let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
        temporary.write_all(RECORDER)?;
        temporary
            .as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        temporary.persist(path).map_err(io::Error::from)?;
    }
    Ok(())
}

pub fn remove_temporary() {
    let paths = std::mem::take(&mut *lock(&TEMPORARY));
    timeout::map(paths, READ_TIMEOUT, |path| {
        let _ = fs::remove_file(&path);
        path.parent().map(fs::remove_dir)
    });
}
