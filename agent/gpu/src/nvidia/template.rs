//! The driver's file names, in which `%h` is the host, `%p` the process and `%t` a time.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::gethostname;

use super::live_rank::LiveRank;

const MAX_FOLDER_ENTRIES: usize = 1 << 20;

pub struct FileTemplate {
    pub folder: PathBuf,
    name: String,
}

impl FileTemplate {
    /// None unless it names a file of this one process, in a folder that can be told.
    pub fn of(rank: &LiveRank, variable: &str, default: &str) -> Option<Self> {
        let text = rank
            .variable(variable)
            .map_or(Some(default), |text| text.to_str())?;
        let is_own_file = text.contains("%p") && !text.starts_with('|');
        let text = (text.replace("%p", &rank.own_pid.to_string()))
            .replace("%h", gethostname().ok()?.to_str()?);
        let path = rank.path(Path::new(&text));
        let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
        (is_own_file && !folder.to_str()?.contains("%t")).then(|| Self {
            folder: folder.to_owned(),
            name: name.to_owned(),
        })
    }

    /// The file that was written last, if there are several.
    pub fn latest(&self) -> Option<PathBuf> {
        let Some((start, end)) = self.name.split_once("%t") else {
            return Some(self.folder.join(&self.name));
        };
        let fits = |name: &str| {
            let time = name.strip_prefix(start)?.strip_suffix(end)?;
            time.parse::<u64>().ok()
        };
        let entries = fs::read_dir(&self.folder).ok()?.take(MAX_FOLDER_ENTRIES);
        let timed = (entries.flatten())
            .filter_map(|entry| Some((fits(entry.file_name().to_str()?)?, entry.path())));
        Some(timed.max()?.1)
    }
}
