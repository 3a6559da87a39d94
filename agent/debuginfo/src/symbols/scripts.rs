//! Python lines as symbols. A source file is a module, and a function and line stand for an offset.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use whyhang_model::{
    CodeAddress, Location, Module, ModuleId, ModuleRole, SourceFrame, SourceLine, Symbols,
};
use whyhang_target::timeout;
use xxhash_rust::xxh3::xxh3_64;

use super::excerpts::{self, SourceOrigin};
use crate::binary::role;
use crate::elf::FileLocation;

#[derive(Clone)]
pub struct ScriptLine {
    pub function: Arc<str>,
    /// Empty for a frame that stands for no code.
    pub path: Arc<str>,
    pub number: u32,
    /// Where the function begins, if that is known.
    pub first: Option<u32>,
    /// None for a line from the recorder, whose file is looked for where the others are.
    pub home: Option<Arc<ScriptLocation>>,
}

/// Where a rank's source files are found.
#[derive(Default)]
pub struct ScriptLocation {
    pub site: FileLocation,
    /// What relative paths start from.
    pub folder: PathBuf,
    /// When the rank started, or its core was written. A younger file may not be what it ran.
    pub unchanged_since: Option<SystemTime>,
}

#[derive(Clone, Default)]
pub struct Scripts(BTreeMap<CodeAddress, ScriptLine>);

impl Scripts {
    pub fn add(&mut self, line: ScriptLine) -> CodeAddress {
        let address = CodeAddress {
            module: ModuleId(xxh3_64(line.path.as_bytes())),
            offset: u64::from(line.number) << 32 | xxh3_64(line.function.as_bytes()) >> 32,
        };
        if line.home.is_some() || !self.0.contains_key(&address) {
            self.0.insert(address, line);
        }
        address
    }

    pub fn extend(&mut self, other: &Self) {
        for line in other.0.values() {
            self.add(line.clone());
        }
    }

    pub fn retain(&mut self, shown: &BTreeSet<CodeAddress>) {
        self.0.retain(|address, _| shown.contains(address));
    }

    pub fn symbols(&self) -> Symbols {
        let mut symbols = Symbols::default();
        for (&address, line) in &self.0 {
            let is_code = !line.path.is_empty();
            let module = || Module {
                path: line.path.to_string(),
                build_id: Vec::new(),
                role: match is_code {
                    true => role::of_script(&line.path),
                    false => ModuleRole::Library,
                },
            };
            symbols.modules.entry(address.module).or_insert_with(module);
            let outer = SourceFrame {
                function: Some(line.function.to_string()),
                source: is_code.then(|| SourceLine {
                    path: line.path.to_string(),
                    line: line.number,
                }),
            };
            let inlined = Vec::new();
            (symbols.locations).insert(address, Location { outer, inlined });
        }
        symbols
    }

    /// `owner` is the user whose job this is.
    pub fn excerpts(&self, owner: Option<u32>) -> impl Iterator<Item = Symbols> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        let any_home = self.0.values().find_map(|line| line.home.clone());
        for line in self.0.values() {
            if !line.path.is_empty() && role::of_script(&line.path) == ModuleRole::Program {
                let (home, line) = (line.home.clone().or(any_home.clone()), line.clone());
                let lines = files.entry(Arc::clone(&line.path)).or_default();
                lines.push(ScriptLine { home, ..line });
            }
        }
        let read = move |lines: Vec<ScriptLine>| {
            let (text, numbers) = (read_file(&lines, owner)?, lines.iter().map(|it| it.number));
            Some(excerpts::excerpt(&lines[0].path, &text, numbers.collect()))
        };
        let files = timeout::map(files.into_values().collect(), excerpts::LIMIT, read);
        files.into_iter().flatten().flatten()
    }
}

/// The one file of all these lines, unless it has changed or is slow to come.
pub fn read_in_time(lines: Vec<ScriptLine>, owner: Option<u32>) -> Option<String> {
    timeout::run(excerpts::LIMIT, move || read_file(&lines, owner))?
}

fn read_file(lines: &[ScriptLine], owner: Option<u32>) -> Option<String> {
    let path = &lines.first()?.path;
    let home = lines.iter().find_map(|line| line.home.as_ref())?;
    let origin = SourceOrigin {
        site: home.site.clone(),
        built: home.unchanged_since,
        size: None,
    };
    let text = excerpts::read_source(&home.folder.join(&**path), &origin, owner)?;
    let text = String::from_utf8_lossy(&text);
    let text = text.trim_start_matches('\u{feff}');
    let rows = Vec::from_iter(text.lines());
    (lines.iter().all(|line| line.fits(&rows))).then(|| text.to_owned())
}

impl ScriptLine {
    /// None for an address in native code.
    pub fn at(address: CodeAddress, symbols: &Symbols, home: &Arc<ScriptLocation>) -> Option<Self> {
        let frame = &symbols.location(address).outer;
        let source = frame.source.as_ref()?;
        (address.module == ModuleId(xxh3_64(source.path.as_bytes()))).then_some(Self {
            function: frame.function.as_deref()?.into(),
            path: source.path.as_str().into(),
            number: source.line,
            first: None,
            home: Some(Arc::clone(home)),
        })
    }

    /// Whether a file has code at this line, and this function where it began.
    fn fits(&self, rows: &[&str]) -> bool {
        let row = |number: u32| Some(rows.get((number as usize).checked_sub(1)?)?.trim());
        let is_code = row(self.number).is_some_and(|row| !row.is_empty() && !row.starts_with('#'));
        let name = self.function.rsplit('.').next().unwrap_or_default();
        let is_defined =
            |first| row(first).is_some_and(|row| row.starts_with('@') || row.contains(name));
        is_code && (name.starts_with('<') || self.first.is_none_or(is_defined))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_quoted_only_while_it_may_be_what_runs() {
        let folder = tempfile::tempdir().unwrap();
        let quote = |text: &str, unchanged_since| {
            std::fs::write(folder.path().join("a.py"), text).unwrap();
            let (folder, site) = (folder.path().to_owned(), FileLocation::default());
            let mut scripts = Scripts::default();
            scripts.add(ScriptLine {
                function: "step".into(),
                path: "a.py".into(),
                number: 2,
                first: Some(1),
                home: Some(Arc::new(ScriptLocation {
                    site,
                    folder,
                    unchanged_since,
                })),
            });
            let files = scripts.excerpts(Some(nix::unistd::geteuid().as_raw()));
            Vec::from_iter(files.flat_map(|file| file.excerpts.into_values()))
        };
        let text = "def step():\r\n\twait()\r\n";
        let later = Some(SystemTime::now() + std::time::Duration::from_secs(3600));
        assert_eq!(quote(text, later), ["wait()"]);
        assert!(quote(text, Some(SystemTime::UNIX_EPOCH)).is_empty());
        assert!(quote(&format!("import os\n{text}"), later).is_empty());
    }
}
