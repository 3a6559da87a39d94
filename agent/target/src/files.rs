//! Files whose paths a target has chosen.

use std::fs::{File, Metadata};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Opens a path that the target chose: a FIFO must not block us, nor a device be touched.
pub fn open_regular(path: &Path) -> Option<(File, Metadata)> {
    path.metadata().ok().filter(Metadata::is_file)?;
    let flags = nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY;
    let file = (File::options().read(true).custom_flags(flags))
        .open(path)
        .ok()?;
    let metadata = file.metadata().ok().filter(Metadata::is_file)?;
    Some((file, metadata))
}
