//! Recipes on disk: a folder for each set of library files, and in it a file for each set of settings.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use whyhang_model::ModuleId;
use whyhang_target::arch::Architecture;
use whyhang_target::cache::cache_folder;
use whyhang_target::timeout;
use whyhang_target::timeout::READ_TIMEOUT;
use xxhash_rust::xxh3::xxh3_64;

use super::process::Outcome;

const MAX_FILES: usize = 64;
const MAX_FILE_BYTES: u64 = 1 << 20;

pub struct RecipeFolder(Option<PathBuf>);

impl RecipeFolder {
    /// Root keeps each user's apart, since a library can claim any build-id.
    pub fn new(name: &str, architecture: Architecture, uid: u32, files: &[ModuleId]) -> Self {
        let ids = Vec::from_iter(files.iter().map(|id| id.0.to_le_bytes()));
        let (version, digest) = (env!("CARGO_PKG_VERSION"), xxh3_64(ids.as_flattened()));
        let processor = architecture.name();
        let folder = format!("recipes/{name}-{version}-{processor}-{uid}-{digest:016x}");
        Self(cache_folder().map(|cache| cache.join(folder)))
    }

    /// Each with the digest of the settings that it was learned with. Damaged files are left out.
    pub fn load(&self) -> Vec<(u64, Outcome)> {
        let folder = self.0.clone();
        let load = move || {
            let entries = fs::read_dir(folder?).ok()?.flatten().take(MAX_FILES);
            Some(entries.filter_map(|entry| read(&entry.path())).collect())
        };
        (timeout::run(READ_TIMEOUT, load).flatten()).unwrap_or_default()
    }

    /// Hosts that share a home folder may do this at the same time. A failure costs only time.
    pub fn store(&self, settings: u64, outcome: &Outcome) {
        let (Some(folder), Ok(text)) = (self.0.clone(), serde_json::to_string(outcome)) else {
            return;
        };
        let store = move || -> io::Result<()> {
            fs::create_dir_all(&folder)?;
            let mut file = NamedTempFile::new_in(&folder)?;
            write!(file, "{:016x}\n{text}", xxh3_64(text.as_bytes()))?;
            file.persist(folder.join(format!("{settings:016x}")))?;
            Ok(())
        };
        if let Some(Err(error)) = timeout::run(READ_TIMEOUT, store) {
            tracing::info!(%error, "the recipe was not cached");
        }
    }
}

fn read(path: &Path) -> Option<(u64, Outcome)> {
    let settings = u64::from_str_radix(path.file_name()?.to_str()?, 16).ok()?;
    let content = io::read_to_string(File::open(path).ok()?.take(MAX_FILE_BYTES)).ok()?;
    let (digest, text) = content.split_once('\n')?;
    (u64::from_str_radix(digest, 16) == Ok(xxh3_64(text.as_bytes()))).then_some(())?;
    Some((settings, serde_json::from_str(text).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipe_in_which_one_digit_has_changed_is_not_used() {
        let parent = tempfile::tempdir().unwrap();
        let folder = RecipeFolder(Some(parent.path().join("new")));
        assert_eq!(folder.load(), []);
        folder.store(7, &Ok("[48]".into()));
        assert_eq!(folder.load(), [(7, Ok("[48]".into()))]);
        let file = parent.path().join("new/0000000000000007");
        let text = fs::read_to_string(&file).unwrap();
        fs::write(&file, text.replace("[48]", "[40]")).unwrap();
        assert_eq!(folder.load(), []);
    }
}
