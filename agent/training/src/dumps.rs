//! The files that flight recorders dump, as pickles or as JSON. They are data from anyone.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use whyhang_debuginfo::symbols::scripts::{ScriptLine, Scripts};
use whyhang_model::gap::FlightRecorderReason;
use whyhang_model::{CallPath, Gap, GapKind, MAX_RANKS, Rank, RankSet, Snapshot, TensorType};
use whyhang_target::files::open_regular;

use crate::logs::{
    DEFAULT_GROUP_NAME, Entry, MAX_DIMENSIONS, MAX_ENTRIES, MAX_NAME_BYTES, MAX_PATH_FRAMES,
    MAX_TENSORS, RankLogs, gap,
};
use crate::pickle::Pickle;

const MAX_FILES: usize = 1 << 17;
const MAX_FILE_BYTES: u64 = 128 << 20;
/// What one entry of a pickle may expand to, and all of a file's together.
const MAX_EXPANDED_ENTRY: usize = 16 << 20;
const MAX_EXPANDED_FILE: usize = 1 << 30;
/// A dump names one of these within its first bytes.
const KEYS: [&str; 3] = ["pg_config", "comm_lib_version", "collective_seq_id"];
const START_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there are more than {MAX_FILES} files; give a folder that has only one job's dumps")]
    TooManyFiles,
    #[error("{0} is no flight recorder's dump, as other files are; give only the dumps")]
    NotADump(PathBuf),
    #[error(
        "the name of {0} does not end in the number of its rank, and a dump does not hold that; \
         name it as PyTorch does, such as trace_3"
    )]
    NoRank(PathBuf),
    #[error("no dump could be read")]
    Unreadable(Gap),
}

#[derive(Deserialize)]
struct Dump {
    #[serde(default)]
    entries: Vec<DumpedEntry>,
    #[serde(default)]
    pg_config: BTreeMap<String, DumpedGroup>,
}

#[derive(Deserialize)]
struct DumpedGroup {
    /// Such as `[0, 1, 2]`.
    ranks: String,
}

#[derive(Deserialize)]
struct DumpedEntry {
    /// Its name and its description.
    process_group: (String, String),
    #[serde(default)]
    pg_id: u64,
    profiling_name: String,
    #[serde(alias = "seq_id")]
    collective_seq_id: u64,
    #[serde(default)]
    is_p2p: bool,
    state: String,
    #[serde(default)]
    retired: bool,
    #[serde(default)]
    input_sizes: Vec<Vec<u64>>,
    #[serde(default)]
    input_dtypes: Vec<String>,
    /// Innermost first. JSON has none.
    #[serde(default)]
    frames: Vec<DumpedFrame>,
}

#[derive(Deserialize)]
struct DumpedFrame {
    name: String,
    filename: String,
    line: i64,
}

/// Whether the file begins as a dump does.
pub fn is_dump(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = open_regular(path).map(|(file, _)| file.take(START_BYTES).read_to_end(&mut start));
    let has = |key: &&str| memchr::memmem::find(&start, key.as_bytes()).is_some();
    read.is_some() && matches!(start.first(), Some(0x80 | b'{')) && KEYS.iter().any(has)
}

/// Merges the dumps among `paths`, and in the folders among them. None if there is no dump.
pub fn read(paths: &[PathBuf]) -> Result<Option<Snapshot>, Error> {
    let files = list(paths)?;
    if files.is_empty() {
        return Ok(None);
    }
    let (mut snapshot, mut scripts) = (Snapshot::default(), Scripts::default());
    let mut listed = RankSet::default();
    for (&rank, paths) in &files {
        // Each backend has a dump of its own, and each may be there in both forms.
        let (mut logs, mut members, mut is_read) = (RankLogs::default(), BTreeMap::new(), false);
        for path in paths {
            match load(path) {
                Ok(dump) => {
                    is_read = true;
                    members.extend(dump.members());
                    let old = dump.entries.len().saturating_sub(MAX_ENTRIES);
                    for entry in dump.entries.into_iter().skip(old) {
                        logs.add(entry.into_entry(&mut scripts));
                    }
                }
                Err(reason) => snapshot.add_gap(gap(reason), &rank.into()),
            }
        }
        listed |= &RankSet::union_of(members.values());
        if is_read {
            logs.add_to(&mut snapshot.collectives, rank, &members);
        }
    }
    if let Some((gap, _)) = snapshot.gaps.first_key_value()
        && snapshot.collectives.logged.is_empty()
    {
        return Err(Error::Unreadable(gap.clone()));
    }
    let named = RankSet::from_iter(files.into_keys());
    snapshot.size = named.end().max(listed.end()) as u32;
    let all = RankSet::from(0..snapshot.size);
    snapshot.add_gap(gap(FlightRecorderReason::NoDump), &(&all - &named));
    if listed != all {
        let gap = Gap::new(GapKind::Size, FlightRecorderReason::SizeFromFileNames);
        snapshot.add_gap(gap, &all);
    }
    // gloo lists a group's members before the group has its name.
    for group in snapshot.collectives.groups.values_mut() {
        if group.name == DEFAULT_GROUP_NAME {
            (group.size, group.group) = (snapshot.size, all.clone());
        }
    }
    snapshot.symbols = scripts.symbols();
    Ok(Some(snapshot))
}

/// By rank. A rank's JSON comes first, so that its pickle, which has the lines, replaces it.
fn list(paths: &[PathBuf]) -> Result<BTreeMap<Rank, Vec<PathBuf>>, Error> {
    let (mut dumps, mut other) = (Vec::new(), None);
    for path in paths {
        match fs::read_dir(path) {
            Ok(entries) => {
                let files = entries.flatten().map(|entry| entry.path());
                dumps.extend(files.filter(|it| is_dump(it)).take(MAX_FILES + 1));
            }
            Err(_) if is_dump(path) => dumps.push(path.clone()),
            Err(_) => other = Some(path),
        }
        if dumps.len() > MAX_FILES {
            return Err(Error::TooManyFiles);
        }
    }
    if let Some(path) = other.filter(|_| !dumps.is_empty()) {
        return Err(Error::NotADump(path.clone()));
    }
    dumps.sort_by_key(|path| path.extension().is_none_or(|it| it != "json"));
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for path in dumps {
        let rank = rank_in_name(&path).ok_or_else(|| Error::NoRank(path.clone()))?;
        files.entry(rank).or_default().push(path);
    }
    Ok(files)
}

fn rank_in_name(path: &Path) -> Option<Rank> {
    let name = path.file_name()?.to_str()?;
    let mut numbers = name.rsplit(|it: char| !it.is_ascii_digit());
    let number = numbers.find(|digits| !digits.is_empty())?.parse().ok();
    number.filter(|&number| number < MAX_RANKS).map(Rank)
}

fn load(path: &Path) -> Result<Dump, FlightRecorderReason> {
    let mut bytes = Vec::new();
    if let Some((file, _)) = open_regular(path) {
        // What could not be read shows as damage.
        let _ = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    }
    let path = path.display().to_string();
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let max_bytes = MAX_FILE_BYTES;
        return Err(FlightRecorderReason::DumpTooLarge { path, max_bytes });
    }
    let dump = match bytes.first() {
        Some(b'{') => serde_json::from_slice(&bytes).ok(),
        _ => unpickle(&bytes),
    };
    let is_sound = |dump: &Dump| dump.entries.iter().all(DumpedEntry::is_sound);
    (dump.filter(is_sound)).ok_or(FlightRecorderReason::DamagedDump { path })
}

fn unpickle(bytes: &[u8]) -> Option<Dump> {
    fn expand<T: DeserializeOwned>(pickle: &Pickle, index: u32, left: &mut usize) -> Option<T> {
        let mut budget = MAX_EXPANDED_ENTRY;
        let value = pickle.expand(index, &mut budget)?;
        *left = left.checked_sub(MAX_EXPANDED_ENTRY - budget)?;
        serde_json::from_value(value).ok()
    }
    let (pickle, mut left) = (Pickle::parse(bytes)?, MAX_EXPANDED_FILE);
    let entries = pickle.items(pickle.get(pickle.root, "entries")?)?;
    let entries = entries[entries.len().saturating_sub(MAX_ENTRIES)..].iter();
    let entries = entries.map(|&entry| expand(&pickle, entry, &mut left));
    let entries = entries.collect::<Option<_>>()?;
    let pg_config = match pickle.get(pickle.root, "pg_config") {
        Some(groups) => expand(&pickle, groups, &mut left)?,
        None => BTreeMap::new(),
    };
    Some(Dump { entries, pg_config })
}

impl Dump {
    fn members(&self) -> impl Iterator<Item = (String, RankSet)> {
        self.pg_config.iter().filter_map(|(name, group)| {
            let numbers = group.ranks.trim_matches(['[', ']']).split(',');
            let rank = |number: &str| number.trim().parse().ok().filter(|&it| it < MAX_RANKS);
            let mut ranks = numbers.map(rank).collect::<Option<Vec<u32>>>()?;
            ranks.sort_unstable();
            Some((name.clone(), ranks.into_iter().map(Rank).collect()))
        })
    }
}

impl DumpedEntry {
    fn is_sound(&self) -> bool {
        let names = [&self.process_group.0, &self.profiling_name];
        (names.into_iter().chain(&self.input_dtypes)).all(|name| name.len() <= MAX_NAME_BYTES)
            && self.input_sizes.iter().all(|it| it.len() <= MAX_DIMENSIONS)
    }

    fn into_entry(self, scripts: &mut Scripts) -> Entry {
        // C++'s frames have no line, and say nothing of the user's code.
        let frames = self.frames.into_iter().filter_map(|frame| {
            Some(ScriptLine {
                function: frame.name.into(),
                path: frame.filename.into(),
                number: frame.line.try_into().ok().filter(|&line| line > 0)?,
                first: None,
                home: None,
            })
        });
        let mut path = Vec::from_iter(frames.take(MAX_PATH_FRAMES).map(|it| scripts.add(it)));
        path.reverse();
        let inputs = self.input_dtypes.into_iter().zip(self.input_sizes);
        let inputs = inputs.map(|(element, shape)| TensorType { element, shape });
        Entry {
            group: self.process_group.0,
            instance: self.pg_id,
            title: self.profiling_name,
            number: self.collective_seq_id,
            is_transfer: self.is_p2p,
            is_completed: self.state == "completed",
            is_retired: self.retired,
            created: Duration::ZERO,
            inputs: inputs.take(MAX_TENSORS).collect(),
            path: CallPath(path),
        }
    }
}
