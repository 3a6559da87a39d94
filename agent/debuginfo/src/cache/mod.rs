//! What has been read from debug information, kept in the user's cache folder for later calls.
//!
//! An entry's key is a digest of every byte that its answers were read from, and of the program
//! that read them. Debug files are still searched for each time, so no answer can be out of date.

mod layouts;
mod lines;
mod slot;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

pub use layouts::CachedLayouts;
use whyhang_target::cache::cache_folder;
use xxhash_rust::xxh3::Xxh3;

pub(crate) use self::lines::frames;
use crate::dwarf;
use crate::elf::Elf;

static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Until this is called, the process neither reads nor writes the cache.
pub fn enable() {
    FOLDER.get_or_init(|| Some(cache_folder()?.join("debuginfo")));
}

pub fn folder() -> Option<&'static Path> {
    FOLDER.get()?.as_deref()
}

/// `kind` tells apart the entries that are made from the same files.
fn key<'a>(kind: &str, files: impl IntoIterator<Item = &'a Arc<Elf>>) -> Option<u128> {
    // Two builds of one version may read differently.
    static READER: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
        let (own, status) = Elf::open("/proc/self/exe".as_ref())?;
        let version = env!("CARGO_PKG_VERSION");
        postcard::to_stdvec(&(version, &own.build_id, status.length)).ok()
    });
    let mut digest = Xxh3::new();
    let mut add = |bytes: &[u8]| {
        digest.update(&(bytes.len() as u64).to_le_bytes());
        digest.update(bytes);
    };
    add(kind.as_bytes());
    add(READER.as_ref()?);
    for file in files {
        // Root reads all users' files, and a user can make two files with the same digest.
        add(&file.owner.map_or(-1, i64::from).to_le_bytes());
        for section in dwarf::stored_sections(file) {
            add(section.name.as_bytes());
            add(&[section.is_compressed.into()]);
            add(section.bytes);
        }
    }
    Some(digest.digest128())
}
