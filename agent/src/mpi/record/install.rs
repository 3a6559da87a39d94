//! Putting the recorder where this host's ranks can load it.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::sys::statvfs::{FsFlags, statvfs};
use whyhang_model::RecorderSetupError;
use whyhang_protocol::RecorderLayout;
use whyhang_recorder_abi::RECORDER_NAME;
use whyhang_target::sync::lock;
use whyhang_target::timeout;
use whyhang_target::timeout::{READ_TIMEOUT, Unfinished};

use super::processors::Processor;
use super::{RECORDER, recorder_digest};

static TEMPORARY: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Gives the value for `LD_PRELOAD`. A `temporary` library goes, with its folder, when the agent does.
pub fn install(
    folder: &Path,
    temporary: bool,
    layout: RecorderLayout,
) -> Result<PathBuf, RecorderSetupError> {
    let folder = folder.to_owned();
    let written = timeout::try_run(READ_TIMEOUT, move || {
        if folder.to_string_lossy().contains([' ', ':']) {
            return Err(RecorderSetupError::SeparatorInPath);
        }
        let writer = Writer { temporary };
        writer.prepare(&folder)?;
        match layout {
            RecorderLayout::OneFile => writer.write_one_file(&folder),
            _ => writer.write_by_processor(&folder, layout),
        }
    });
    written.unwrap_or_else(|why| match why {
        Unfinished::TimedOut => Err(RecorderSetupError::TimedOut),
        Unfinished::Failed(fault) => Err(RecorderSetupError::OwnFault(fault)),
    })
}

struct Writer {
    temporary: bool,
}

impl Writer {
    fn write_one_file(&self, folder: &Path) -> Result<PathBuf, RecorderSetupError> {
        let path = folder.join(format!("{RECORDER_NAME}-{:08x}.so", recorder_digest()));
        self.write(&path, RECORDER, true).map(|()| path)
    }

    fn write_by_processor(
        &self,
        folder: &Path,
        layout: RecorderLayout,
    ) -> Result<PathBuf, RecorderSetupError> {
        let name = format!("{RECORDER_NAME}.so");
        let fill = |processor: &Processor, library: &[u8], replaces| {
            processor.platforms.iter().try_for_each(|platform| {
                self.prepare(&folder.join(platform))?;
                self.write(&folder.join(platform).join(&name), library, replaces)
            })
        };
        fill(Processor::own(), RECORDER, true)?;
        for other in Processor::others().filter(|_| layout == RecorderLayout::ForAllProcessors) {
            match other.sibling_recorder() {
                Some(recorder) => fill(other, &recorder, true)?,
                // An agent of an earlier run may have left the real one.
                None => fill(other, &other.empty_library(), false)?,
            }
        }
        Ok(folder.join("$PLATFORM").join(name))
    }

    fn prepare(&self, folder: &Path) -> Result<(), RecorderSetupError> {
        self.note(folder);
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
        Ok(())
    }

    /// Running jobs have the file mapped, so it is replaced and never rewritten.
    fn write(&self, path: &Path, library: &[u8], replaces: bool) -> Result<(), RecorderSetupError> {
        self.note(path);
        if fs::read(path).is_ok_and(|present| present == library || !replaces) {
            return Ok(());
        }
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        new.write_all(library)?;
        (new.as_file()).set_permissions(Permissions::from_mode(0o644))?;
        new.persist(path).map_err(io::Error::from)?;
        Ok(())
    }

    fn note(&self, path: &Path) {
        lock(&TEMPORARY).extend(self.temporary.then(|| path.to_owned()));
    }
}

pub fn remove_temporary() {
    let paths = std::mem::take(&mut *lock(&TEMPORARY));
    if paths.is_empty() {
        return;
    }
    // The latest first: files come before their folders, and a folder that hangs was tried earlier.
    timeout::run(READ_TIMEOUT, move || {
        for path in paths.iter().rev() {
            let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        }
    });
}
