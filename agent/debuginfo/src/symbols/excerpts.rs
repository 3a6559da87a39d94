//! The text of source lines, where it can be trusted to be what was compiled.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use whyhang_model::{SourceLine, Symbols};
use whyhang_target::files::OpenFile;
use whyhang_target::timeout;

use super::fortran_calls::FortranOutline;
use crate::binary::Binary;
use crate::elf::FileLocation;

const MAX_SOURCE_BYTES: u64 = 16 << 20;
const MAX_EXCERPT_CHARS: usize = 200;
/// Excerpts are optional, and not worth a wait for a slow home folder.
pub const LIMIT: Duration = Duration::from_secs(2);

/// The wanted lines of each source file.
pub type RequestedLines = BTreeMap<String, (SourceOrigin, BTreeSet<u32>)>;

/// What the code that was built from a source file tells of it.
#[derive(Clone)]
pub struct SourceOrigin {
    pub site: FileLocation,
    pub built: Option<SystemTime>,
    pub size: Option<u64>,
}

impl SourceOrigin {
    pub fn of(binary: &Binary) -> Self {
        Self {
            site: binary.site.clone(),
            built: binary.elf.modified,
            size: None,
        }
    }
}

/// `owner` is the job's user: root must not be led to copy a line that this user cannot read.
pub fn read(wanted: RequestedLines, owner: Option<u32>) -> impl Iterator<Item = Symbols> {
    let read_one = move |(path, (origin, lines)): (String, (SourceOrigin, _))| {
        let text = read_source(Path::new(&path), &origin, owner)?;
        Some(excerpt(&path, &String::from_utf8_lossy(&text), lines))
    };
    let files = timeout::map(Vec::from_iter(wanted), LIMIT, read_one);
    files.into_iter().flatten().flatten()
}

pub fn excerpt(path: &str, text: &str, mut lines: BTreeSet<u32>) -> Symbols {
    let at = |line| SourceLine {
        path: path.to_owned(),
        line,
    };
    let mut symbols = Symbols::default();
    if let Some(outline) = FortranOutline::new(Path::new(path), text) {
        for line in lines.clone() {
            for (call, true_line) in outline.calls_within(line) {
                let calls = symbols.call_lines.entry(at(line)).or_default();
                calls.insert(call, at(true_line));
                lines.insert(true_line);
            }
        }
    }
    for (text, line) in text.lines().zip(1..).filter(|(_, n)| lines.contains(n)) {
        let text: String = text.trim().chars().take(MAX_EXCERPT_CHARS).collect();
        symbols.excerpts.insert(at(line), text.replace('\t', " "));
    }
    symbols
}

pub fn read_source(path: &Path, origin: &SourceOrigin, owner: Option<u32>) -> Option<Vec<u8>> {
    path.is_absolute().then_some(())?;
    let OpenFile { file, status, .. } = origin.site.files(path.to_owned()).next()?;
    let own_job = owner == Some(nix::unistd::geteuid().as_raw());
    let allowed = own_job || (owner.is_some() && owner == status.owner);
    let unedited =
        status.modified? <= origin.built? && origin.size.is_none_or(|size| size == status.length);
    let mut text = Vec::new();
    (allowed && unedited)
        .then(|| file.take(MAX_SOURCE_BYTES).read_to_end(&mut text))?
        .ok()?;
    Some(text)
}
