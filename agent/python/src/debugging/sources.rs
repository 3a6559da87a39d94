//! From the names and lines that users type to places in a rank's Python files.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role;
use whyhang_debuginfo::dwarf::breakpoints::is_named;
use whyhang_debuginfo::symbols::excerpts::{self, SourceOrigin};
use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::ModuleRole;
use whyhang_model::debug::{LocationRefusal, LocationSpec};
use whyhang_target::timeout::{self, READ_TIMEOUT};

use super::outline::{Function, Outline};
use super::program::{PythonProgram, ScriptFrame};

/// Imports are followed into so many of the user's files.
const MAX_FILES: usize = 2000;

/// The files that have been read. All ranks of a host share it.
#[derive(Default)]
pub struct ScriptFiles {
    known: RefCell<HashMap<PathBuf, Option<Rc<ScriptFile>>>>,
    /// The user whose job this is.
    pub owner: Cell<Option<u32>>,
}

struct ScriptFile {
    text: Rc<str>,
    outline: Outline,
}

/// A place at which a breakpoint stops.
#[derive(Clone, Debug, PartialEq)]
pub struct ScriptTarget {
    pub path: String,
    /// None if the file cannot be read.
    pub function: Option<String>,
    /// Of the statement, or else of the function's header.
    pub lines: [u32; 2],
    /// For the start of a function, the line of its first statement.
    pub start: Option<u32>,
}

impl ScriptTarget {
    fn start_of(path: &str, function: &Function) -> Self {
        Self {
            path: path.to_owned(),
            function: Some(function.name.clone()),
            lines: function.header,
            start: Some(function.start),
        }
    }

    pub fn line(&self) -> u32 {
        self.start.unwrap_or(self.lines[0])
    }

    /// Names are qualified only from 3.11 on.
    pub fn own_name(&self) -> Option<&str> {
        self.function.as_deref().map(own_name)
    }

    /// Whether a frame is in this function, or at this statement.
    pub fn has(&self, line: &ScriptLine) -> bool {
        let number = self.start.map_or(Some(line.number), |_| line.first);
        number.is_some_and(|it| (self.lines[0]..=self.lines[1]).contains(&it))
            && self
                .own_name()
                .is_none_or(|it| it == own_name(&line.function))
            && is_same_file(&self.path, &line.path)
    }
}

pub fn own_name(function: &str) -> &str {
    function.rsplit(['.', ':']).next().unwrap_or(function)
}

/// Either may be relative, or lead through a symbolic link.
pub fn is_same_file(one: &str, other: &str) -> bool {
    let paths = [one, other].map(PathBuf::from);
    let may_be_linked = paths
        .iter()
        .all(|it| it.is_absolute() && it.file_name() == paths[0].file_name());
    let is_linked = move || matches!(paths.map(std::fs::canonicalize), [Ok(a), Ok(b)] if a == b);
    is_named(one, other)
        || is_named(other, one)
        || (may_be_linked && timeout::run(READ_TIMEOUT, is_linked) == Some(true))
}

fn is_users(path: &str) -> bool {
    role::of_script(path) == ModuleRole::Program
}

/// Whether a function of this file is the one called `step`, `Grid.step` or `model.Grid.step`.
fn is_called(path: &str, function: &str, name: &str) -> bool {
    let module = path.trim_end_matches(".py").trim_end_matches("/__init__");
    let whole = format!(".{}.{function}", module.replace('/', "."));
    whole.ends_with(&format!(
        ".{}",
        name.replace("::", ".").replace(".<locals>", "")
    ))
}

impl ScriptFiles {
    /// None also for one that has changed since the rank started.
    fn file(&self, python: &PythonProgram, path: &str) -> Option<Rc<ScriptFile>> {
        let home = python.home();
        let (whole, owner) = (home.folder.join(path), self.owner.get());
        let read = |whole: &PathBuf| {
            let origin = SourceOrigin {
                site: home.site.clone(),
                built: home.unchanged_since,
                size: None,
            };
            let whole = whole.clone();
            let read = move || excerpts::read_source(&whole, &origin, owner);
            let bytes = timeout::run(READ_TIMEOUT, read)??;
            let text: Rc<str> = String::from_utf8_lossy(&bytes)
                .trim_start_matches('\u{feff}')
                .into();
            let outline = Outline::of(&text);
            Some(Rc::new(ScriptFile { text, outline }))
        };
        self.known
            .borrow_mut()
            .entry(whole)
            .or_insert_with_key(read)
            .clone()
    }

    pub fn text(&self, python: &PythonProgram, path: &str) -> Option<Rc<str>> {
        Some(Rc::clone(&self.file(python, path)?.text))
    }

    pub fn function_names(&self, python: &PythonProgram, path: &str) -> Vec<String> {
        let file = self.file(python, path);
        let functions = file.iter().flat_map(|it| &it.outline.functions);
        functions
            .flat_map(|it| [own_name(&it.name).to_owned(), it.name.clone()])
            .collect()
    }

    /// The first and the last line of the statement that a frame is in.
    pub fn statement(&self, python: &PythonProgram, line: &ScriptLine) -> [u32; 2] {
        let file = self.file(python, &line.path);
        file.map_or([line.number; 2], |it| {
            it.outline.statement_around(line.number)
        })
    }

    /// The files that users call `name`, or else all of the user's own. Those count too that the
    /// program has yet to import.
    pub fn paths(
        &self,
        (python, space, frames): (&PythonProgram, &AddressSpace, &[ScriptFrame]),
        name: Option<&str>,
    ) -> Vec<String> {
        let [mut all, folders] = python.imports(space);
        all.splice(..0, frames.iter().map(|it| it.line.path.to_string()));
        self.follow_imports(python, &mut all, &folders);
        let mut paths = Vec::<String>::new();
        for path in all {
            let is_meant = name.map_or_else(|| is_users(&path), |name| is_same_file(&path, name));
            if is_meant
                && !paths
                    .iter()
                    .any(|it| is_named(it, &path) || is_named(&path, it))
            {
                paths.push(path);
            }
        }
        // A package's `utils.py` is not what is meant if the user has one too.
        if paths.iter().any(|it| is_users(it)) {
            paths.retain(|it| is_users(it));
        }
        if let (Some(name), true) = (name, paths.is_empty()) {
            let mut guesses = folders.iter().map(|it| within(it, name));
            paths.extend(guesses.find(|it| self.file(python, it).is_some()));
        }
        paths
    }

    /// Adds the user's files that those in `paths` import, directly or not.
    fn follow_imports(&self, python: &PythonProgram, paths: &mut Vec<String>, folders: &[String]) {
        let folders = Vec::from_iter(folders.iter().filter(|it| is_users(&format!("{it}/"))));
        let mut seen = BTreeSet::from_iter(paths.iter().cloned());
        let mut unread = Vec::from_iter(seen.iter().filter(|it| is_users(it)).cloned());
        for _ in 0..MAX_FILES {
            let Some(path) = unread.pop() else {
                return;
            };
            let file = self.file(python, &path);
            for (dots, module) in file.iter().flat_map(|it| &it.outline.imports) {
                let bases = match Path::new(&path).ancestors().nth(*dots) {
                    Some(package) if *dots > 0 => vec![within(&package.to_string_lossy(), module)],
                    _ => folders.iter().map(|it| within(it, module)).collect(),
                };
                let guesses = bases
                    .iter()
                    .flat_map(|it| [".py", "/__init__.py"].map(|end| it.clone() + end));
                for guess in guesses {
                    if seen.insert(guess.clone()) && self.file(python, &guess).is_some() {
                        unread.push(guess.clone());
                        paths.push(guess);
                    }
                }
            }
        }
    }

    /// Those in one file. A line without code stands for the next one, and a `def` for its function.
    pub fn targets(
        &self,
        python: &PythonProgram,
        path: &str,
        spec: &LocationSpec,
    ) -> Result<Vec<ScriptTarget>, LocationRefusal> {
        let file = self.file(python, path);
        let outline = file
            .as_ref()
            .map(|it| &it.outline)
            .filter(|it| !it.statements.is_empty());
        let (functions, path) = (outline.map_or(&[][..], |it| &it.functions), path.to_owned());
        let line = match spec {
            LocationSpec::Function { name, .. } => {
                let named = functions
                    .iter()
                    .filter(|it| is_called(&path, &it.name, name));
                return Ok(named.map(|it| ScriptTarget::start_of(&path, it)).collect());
            }
            &LocationSpec::Line { line, .. } => line,
            LocationSpec::Here => return Ok(Vec::new()),
        };
        let (lines, function) = match outline {
            Some(outline) => match outline.statements.iter().find(|it| it.lines[1] >= line) {
                Some(statement) => (statement.lines, Some(statement.function.clone())),
                None => return Err(LocationRefusal::NoCodeAtLine { path, line }),
            },
            None => ([line; 2], None),
        };
        let defined = functions
            .iter()
            .find(|it| (it.header[0]..=it.header[1]).contains(&lines[0]));
        Ok(vec![match defined {
            Some(function) => ScriptTarget::start_of(&path, function),
            None => ScriptTarget {
                path,
                function,
                lines,
                start: None,
            },
        }])
    }
}

/// In `sys.path`, an empty folder is the present one.
fn within(folder: &str, name: &str) -> String {
    Path::new(folder).join(name).to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::is_called;

    #[test]
    fn a_function_is_named_by_whole_parts_of_its_qualified_name() {
        let called = |name| is_called("/home/u/solver/__init__.py", "Grid.step", name);
        assert!(
            ["step", "Grid.step", "Grid::step", "solver.Grid.step"]
                .into_iter()
                .all(called)
        );
        assert!(
            !["tep", "Grid", "solver.step", "Mesh.step"]
                .into_iter()
                .any(called)
        );
    }
}
