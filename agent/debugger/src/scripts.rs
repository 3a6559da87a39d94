//! Places in a rank's Python code, and the table from which the recorder's trace function knows them.

use std::mem::offset_of;

use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::debug::{LocationRefusal, LocationSpec, Site};
use whyhang_model::{ModuleRole, SourceLine};
use whyhang_python::debugging::{PythonProgram, ScriptFrame, ScriptTarget, is_same_file, own_name};
use whyhang_recorder_abi::python::trace_table::{
    ENTERS_FUNCTION, ENTERS_STATEMENT, Filter, MAX_FILTERS, Step, Suffix, TraceTable,
};

use crate::control::code_patches::CodePatches;
use crate::program::RankProgram;
use crate::source::{self, SourceIndex};

const MODULE: &str = "<module>";
const FUNCTION_START: [u32; 2] = [0; 2];

/// Where a [`LocationSpec`] lies in Python code.
pub struct ScriptPlaces {
    spec: LocationSpec,
    pub targets: Vec<ScriptTarget>,
    sites: Vec<Site>,
    /// The program's imports do not show it, so it is looked for in all code that begins to run.
    is_open: bool,
}

pub fn site(
    python: &PythonProgram,
    sources: &SourceIndex,
    path: &str,
    line: u32,
    function: Option<&str>,
) -> Site {
    let text = sources.scripts.text(python, path);
    let row = text
        .as_ref()
        .and_then(|it| it.lines().nth(line.checked_sub(1)? as usize));
    Site {
        source: Some(SourceLine {
            path: path.to_owned(),
            line,
        }),
        function: function.map(str::to_owned),
        text: row.and_then(|it| source::files::lines(it).first().cloned()),
        code: None,
    }
}

/// The files that users call `name`, or else all of their own. `frames` are any thread's.
pub fn paths(program: &RankProgram, frames: &[ScriptFrame], name: Option<&str>) -> Vec<String> {
    let of = |python| (program.sources.scripts).paths((python, &program.space, frames), name);
    program.python.as_deref().map(of).unwrap_or_default()
}

impl ScriptPlaces {
    /// None in a rank without Python, and for a file of another language.
    pub fn find(
        spec: &LocationSpec,
        program: &RankProgram,
        frames: &[ScriptFrame],
    ) -> Result<Option<Self>, LocationRefusal> {
        let file = source::file_of(spec);
        // A script need not have an ending, but then it is on the stack.
        let is_script = |file| {
            source::is_python(spec) || frames.iter().any(|it| is_same_file(&it.line.path, file))
        };
        if program.python.is_none() || !file.is_none_or(is_script) {
            return Ok(None);
        }
        let mut places = Self {
            spec: spec.clone(),
            targets: Vec::new(),
            sites: Vec::new(),
            is_open: true,
        };
        let paths = paths(program, frames, file);
        let results = Vec::from_iter(paths.iter().map(|path| places.add_file(path, program)));
        places.is_open = places.targets.is_empty();
        match (spec, paths.into_iter().next().filter(|_| places.is_open)) {
            (
                LocationSpec::Function {
                    file: Some(_),
                    name,
                },
                Some(path),
            ) if program
                .python
                .as_ref()
                .is_some_and(|it| program.sources.scripts.text(it, &path).is_some()) =>
            {
                Err(LocationRefusal::NoFunctionInFile {
                    path,
                    name: name.clone(),
                })
            }
            (_, Some(_)) => results
                .into_iter()
                .collect::<Result<(), _>>()
                .map(|()| Some(places)),
            (_, None) => Ok(Some(places)),
        }
    }

    fn add_file(&mut self, path: &str, program: &RankProgram) -> Result<(), LocationRefusal> {
        let (Some(python), sources) = (&program.python, &program.sources) else {
            return Ok(());
        };
        for target in sources.scripts.targets(python, path, &self.spec)? {
            if !self.targets.contains(&target) {
                self.sites.push(site(
                    python,
                    sources,
                    path,
                    target.line(),
                    target.function.as_deref(),
                ));
                self.targets.push(target);
            }
        }
        Ok(())
    }

    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    pub fn filters(&self) -> Vec<Filter> {
        let filter = |lines, path: Option<&str>, function: Option<&str>| Filter {
            lines,
            path: Suffix::of(
                path.and_then(|it| it.rsplit('/').next())
                    .unwrap_or_default(),
            ),
            function: Suffix::of(function.unwrap_or_default()),
        };
        let function = match &self.spec {
            LocationSpec::Function { name, .. } => own_name(name),
            _ => MODULE,
        };
        let open = self
            .is_open
            .then(|| filter(FUNCTION_START, source::file_of(&self.spec), Some(function)));
        let known = self.targets.iter().map(|it| {
            filter(
                it.start.map_or(it.lines, |_| FUNCTION_START),
                Some(&it.path),
                it.own_name(),
            )
        });
        known.chain(open).collect()
    }

    /// For a frame that is about to run a line, with the recorder's `flags`. A package's function
    /// is meant only if the user has none of that name, and `may_be_packages`.
    pub fn is_reached(
        &mut self,
        frame: &ScriptFrame,
        mut flags: u64,
        program: &RankProgram,
        may_be_packages: bool,
    ) -> bool {
        let ScriptLine { path, function, .. } = &frame.line;
        let is_meant = match source::file_of(&self.spec) {
            Some(file) => is_same_file(path, file),
            None => may_be_packages || frame.role() == ModuleRole::Program,
        };
        if self.is_open && flags & ENTERS_FUNCTION != 0 && is_meant {
            // A line without code stays pending.
            let _ = self.add_file(path, program);
            match &self.spec {
                LocationSpec::Function { name, .. } => {
                    let has_text = (program.python.as_ref())
                        .is_some_and(|it| program.sources.scripts.text(it, path).is_some());
                    if !has_text && own_name(name) == own_name(function) {
                        return true;
                    }
                }
                _ => flags |= ENTERS_STATEMENT,
            }
        }
        let event = |it: &ScriptTarget| it.start.map_or(ENTERS_STATEMENT, |_| ENTERS_FUNCTION);
        self.targets
            .iter()
            .any(|it| flags & event(it) != 0 && it.has(&frame.line))
    }
}

/// What the recorder's table holds.
#[derive(Default)]
pub struct TraceWriter(Vec<u8>);

impl TraceWriter {
    /// All threads are stopped.
    pub fn write(&mut self, table: u64, step: Step, filters: &[Filter], patches: &CodePatches) {
        let filters = &filters[..filters.len().min(MAX_FILTERS)];
        let halves = |word: u64| [word as u32, (word >> 32) as u32];
        let mut words = [
            halves(step.frame),
            step.lines,
            halves(step.entering_thread),
            halves(filters.len() as u64),
        ]
        .concat();
        for filter in filters {
            words.extend(filter.lines);
            for suffix in [&filter.path, &filter.function] {
                words.push(suffix.length);
                words.extend(suffix.characters);
            }
        }
        let bytes = Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes));
        let start = table.wrapping_add(offset_of!(TraceTable, step) as u64);
        if bytes != self.0 && patches.write(start, &bytes).is_ok() {
            self.0 = bytes;
        }
    }
}
