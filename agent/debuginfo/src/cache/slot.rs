//! The files of the cache. There is a fixed number of them, and an entry's key chooses one, so
//! nothing is ever listed, renamed or deleted.
//!
//! A file is written in place, and begins with the length of its entry and a checksum of the key
//! and the entry. Whatever a full disk, a killed writer or two writers at once leave fails that
//! check, as does the entry of another key, and is written again.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

const FILES: u128 = 256;
pub const MAX_FILE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Slot {
    folder: PathBuf,
    pub key: u128,
}

impl Slot {
    pub fn new(folder: &Path, key: u128) -> Self {
        let folder = folder.to_owned();
        Self { folder, key }
    }

    pub fn load<T: DeserializeOwned>(&self) -> Option<T> {
        let (file, status) = self.open(false)?;
        let mut bytes = Vec::with_capacity(status.len().min(MAX_FILE_BYTES as u64) as usize + 1);
        let read = file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes);
        read.ok()?;
        let (length, rest) = bytes.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let entry = rest.get(..u32::from_le_bytes(*length) as usize)?;
        (*checksum == self.checksum(entry)).then(|| postcard::from_bytes(entry).ok())?
    }

    /// None if the entry is too large, or cannot be written. That costs only time.
    pub fn store(&self, entry: &impl Serialize) -> Option<()> {
        let entry = postcard::to_stdvec(entry).ok()?;
        let length = u32::try_from(entry.len()).ok()?.to_le_bytes();
        let bytes = [&length[..], &self.checksum(&entry), &entry].concat();
        // A write beyond `ulimit -f` would end the process.
        let (allowed, _) = getrlimit(Resource::RLIMIT_FSIZE).ok()?;
        (bytes.len() as u64 <= allowed.min(MAX_FILE_BYTES as u64)).then_some(())?;
        // Under sudo, the home folder may still be another user's.
        let nearest = self.folder.ancestors().find_map(|it| it.metadata().ok())?;
        (nearest.uid() == geteuid().as_raw()).then_some(())?;
        let mut folders = DirBuilder::new();
        (folders.recursive(true).mode(0o700).create(&self.folder)).ok()?;
        self.open(true)?.0.write_all(&bytes).ok()
    }

    /// Only a plain file that nobody else can have written.
    fn open(&self, writes: bool) -> Option<(File, Metadata)> {
        let mut options = File::options();
        options.read(!writes).write(writes).create(writes);
        options.mode(0o600);
        options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY);
        let path = self.folder.join(format!("{:02x}", self.key % FILES));
        let file = options.open(path).ok()?;
        let status = file.metadata().ok()?;
        let is_own = status.uid() == geteuid().as_raw() && status.mode() & 0o022 == 0;
        (is_own && status.is_file() && status.nlink() == 1).then_some((file, status))
    }

    fn checksum(&self, entry: &[u8]) -> [u8; 16] {
        let mut digest = Xxh3::new();
        digest.update(&self.key.to_le_bytes());
        digest.update(entry);
        digest.digest128().to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, chown, symlink};

    use super::*;

    fn text(slot: &Slot) -> Option<String> {
        slot.load()
    }

    #[test]
    fn an_entry_with_any_byte_changed_or_missing_is_not_used_and_is_replaced() {
        let parent = tempfile::tempdir().unwrap();
        let slot = Slot::new(&parent.path().join("new/folder"), 7);
        assert_eq!(text(&slot), None);
        slot.store(&"ring.c:8").unwrap();
        let path = slot.folder.join("07");
        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for damaged in [&changed, &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(text(&slot), None, "{at}");
            }
        }
        slot.store(&"a").unwrap();
        assert_eq!(text(&slot).unwrap(), "a");
    }

    #[test]
    fn the_cache_has_a_limited_size_and_keys_that_share_a_file_are_not_confused() {
        let folder = tempfile::tempdir().unwrap();
        let slot = |key| Slot::new(folder.path(), key);
        for key in 0..=FILES {
            slot(key).store(&key.to_string()).unwrap();
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count() as u128, FILES);
        assert_eq!(text(&slot(0)), None);
        assert_eq!(text(&slot(FILES)), Some(FILES.to_string()));
        assert_eq!(slot(1).store(&"x".repeat(MAX_FILE_BYTES)), None);
        assert_eq!(text(&slot(1)).unwrap(), "1");
    }

    #[test]
    fn a_reader_among_writers_gets_a_whole_entry_or_none() {
        let folder = tempfile::tempdir().unwrap();
        let slot = Slot::new(folder.path(), 0);
        let entries = [("a", 50_000), ("b", 9_000), ("c", 20)].map(|(it, n)| it.repeat(n));
        std::thread::scope(|scope| {
            for entry in &entries {
                scope.spawn(|| {
                    for _ in 0..100 {
                        slot.store(entry).unwrap();
                        assert!(text(&slot).is_none_or(|it| entries.contains(&it)));
                    }
                });
            }
        });
    }

    #[test]
    fn what_others_could_have_put_there_is_neither_read_nor_written() {
        let folder = tempfile::tempdir().unwrap();
        let slot = Slot::new(folder.path(), 0);
        let [path, other] = ["00", "other"].map(|name| folder.path().join(name));
        let assert_unused = || assert_eq!((text(&slot), slot.store(&"new")), (None, None));
        slot.store(&"old").unwrap();
        let before = fs::read(&path).unwrap();

        fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        assert_unused();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        fs::hard_link(&path, &other).unwrap();
        assert_unused();
        fs::remove_file(&path).unwrap();
        symlink(&other, &path).unwrap();
        assert_unused();
        fs::remove_file(&path).unwrap();
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_unused();
        fs::rename(&other, &path).unwrap();
        assert_eq!(fs::read(&path).unwrap(), before);
        assert_eq!(text(&slot).unwrap(), "old");

        // Only root can give a file away.
        let stranger = Some(geteuid().as_raw() + 1);
        if chown(&path, stranger, None).is_ok() {
            assert_unused();
            chown(&folder, stranger, None).unwrap();
            let below = Slot::new(&folder.path().join("cache"), 0);
            assert!(below.store(&"new").is_none() && !below.folder.exists());
        }
    }
}
