//! The private folder of a run's traces. Hosts may share it, or each have their own.
//!
//! Each agent holds the lock of a file there that is named for its host. The last agent to go
//! removes the folder, and a later check removes one whose agent was killed.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use procfs::{Current, Meminfo};
use whyhang_model::RecorderSetupError;
use whyhang_protocol::traces::{FOLDER_PREFIX, Room};
use whyhang_trace::FILE_SUFFIX;

const MARKER_SUFFIX: &str = ".agent";
/// The job needs the disk and the memory too.
const DISK_DIVISOR: u64 = 2;
const MEMORY_DIVISOR: u64 = 8;
const MAX_ENTRIES: usize = 1 << 20;

#[derive(Clone)]
pub struct TraceFolder {
    pub path: PathBuf,
    pub room: Room,
    /// It has been renamed, so that no further job finds it.
    pub is_closed: bool,
    _marker: Arc<File>,
}

impl TraceFolder {
    pub fn create(path: PathBuf) -> Result<Self, RecorderSetupError> {
        if let Some(parent) = path.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(parent)?;
            remove_abandoned(parent, &path);
        }
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ if !is_private(&path) => return Err(RecorderSetupError::FolderOfOtherUser),
            _ => {}
        }
        let prepare = || -> io::Result<_> {
            // Until it is locked, another check would take the folder for abandoned.
            let marker = tempfile::NamedTempFile::new_in(&path)?;
            // Some file systems have no locks. Nothing is taken for abandoned there.
            let _ = marker.as_file().try_lock();
            Ok((marker.persist(path.join(own_marker()))?, room(&path)?))
        };
        let (marker, room) = prepare().inspect_err(|_| drop(fs::remove_dir(&path)))?;
        Ok(Self {
            path,
            room,
            is_closed: false,
            _marker: Arc::new(marker),
        })
    }

    pub fn traces(&self) -> impl Iterator<Item = String> {
        names(&self.path).filter(|name| name.ends_with(FILE_SUFFIX))
    }

    /// That agent has the host's binaries, and sees its latest writes.
    pub fn has_other_agent_on(&self, host: &[u8]) -> bool {
        let marker = marker_of(&String::from_utf8_lossy(host));
        marker != own_marker() && self.path.join(marker).exists()
    }

    pub fn close_if_full(&mut self) {
        if self.is_closed || !self.room.is_memory {
            return;
        }
        let files = self.traces().flat_map(|it| self.path.join(it).metadata());
        if files.map(|file| file.blocks() * 512).sum::<u64>() > self.room.bytes {
            let closed = self.path.with_added_extension("full");
            if fs::rename(&self.path, &closed).is_ok() {
                (self.path, self.is_closed) = (closed, true);
            }
        }
    }

    pub fn remove(self) {
        let Self { path, _marker, .. } = self;
        // NFS keeps a file for as long as it is open.
        drop(_marker);
        let _ = fs::remove_file(path.join(own_marker()));
        // A rank that is starting may add a file meanwhile.
        for _ in 0..3 {
            if markers(&path).is_empty() {
                let _ = fs::remove_dir_all(&path);
            }
        }
    }
}

fn names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    (entries.take(MAX_ENTRIES)).filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

fn markers(folder: &Path) -> Vec<String> {
    Vec::from_iter(names(folder).filter(|name| name.ends_with(MARKER_SUFFIX)))
}

fn marker_of(host: &str) -> String {
    host.replace('/', "_") + MARKER_SUFFIX
}

fn own_marker() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    marker_of(&host.to_string_lossy())
}

fn is_private(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| {
        it.is_dir() && it.uid() == nix::unistd::geteuid().as_raw() && it.mode() & 0o022 == 0
    })
}

/// A lock tells nothing of another host's agent.
fn remove_abandoned(parent: &Path, own: &Path) {
    let folders = names(parent).filter(|name| name.starts_with(FOLDER_PREFIX));
    for folder in folders.map(|name| parent.join(name)) {
        let is_free =
            || File::open(folder.join(own_marker())).is_ok_and(|it| it.try_lock().is_ok());
        if folder != own && is_private(&folder) && markers(&folder) == [own_marker()] && is_free() {
            let _ = fs::remove_dir_all(&folder);
        }
    }
}

fn room(path: &Path) -> io::Result<Room> {
    let mount = statfs(path)?;
    let free = (mount.blocks_available()).saturating_mul(mount.block_size() as u64);
    let is_memory = mount.filesystem_type() == TMPFS_MAGIC;
    let memory = (Meminfo::current().ok()).and_then(|it| it.mem_available.filter(|_| is_memory));
    let bytes = (free / DISK_DIVISOR).min(memory.map_or(u64::MAX, |it| it / MEMORY_DIVISOR));
    Ok(Room { bytes, is_memory })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create(parent: &Path, name: &str) -> TraceFolder {
        TraceFolder::create(parent.join(format!("{FOLDER_PREFIX}{name}"))).unwrap()
    }

    #[test]
    fn only_the_folder_of_a_dead_agent_of_this_host_is_taken_for_abandoned() {
        let parent = tempfile::tempdir().unwrap();
        let living = create(parent.path(), "living");
        let [dead, shared] = ["dead", "shared"].map(|name| {
            let path = parent.path().join(format!("{FOLDER_PREFIX}{name}"));
            DirBuilder::new().mode(0o700).create(&path).unwrap();
            fs::write(path.join(own_marker()), "").unwrap();
            path
        });
        fs::write(shared.join(marker_of("elsewhere")), "").unwrap();
        let new = create(parent.path(), "new");
        assert!(living.path.exists() && shared.exists() && !dead.exists());
        assert!(is_private(&new.path));
    }

    #[test]
    fn a_shared_folder_goes_with_its_last_agent() {
        let parent = tempfile::tempdir().unwrap();
        let folder = create(parent.path(), "run");
        let (path, other) = (folder.path.clone(), marker_of("elsewhere"));
        for name in ["0.trace", &other] {
            fs::write(path.join(name), "").unwrap();
        }
        assert!(folder.has_other_agent_on(b"elsewhere") && !folder.has_other_agent_on(b"third"));
        folder.remove();
        assert!(path.join("0.trace").exists());
        fs::remove_file(path.join(other)).unwrap();
        create(parent.path(), "run").remove();
        assert!(!path.exists());
    }

    #[test]
    fn a_full_folder_in_memory_is_hidden_from_further_jobs() {
        let parent = tempfile::tempdir().unwrap();
        let mut folder = create(parent.path(), "run");
        let path = folder.path.clone();
        (folder.room.bytes, folder.room.is_memory) = (64 << 10, true);
        folder.close_if_full();
        assert!(path.exists());
        let mut file = File::create(path.join("0.trace")).unwrap();
        io::Write::write_all(
            &mut file,
            &Vec::from_iter((0..1 << 20).map(|it: u32| (it % 251) as u8)),
        )
        .unwrap();
        file.sync_all().unwrap();
        folder.close_if_full();
        assert!(folder.is_closed && !path.exists() && folder.traces().count() == 1);
    }
}
