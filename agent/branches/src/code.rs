//! The source files and functions that have been read, for all ranks of a host.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::path::Path;
use std::sync::{Arc, Mutex};

use whyhang_debuginfo::binary::{Binary, BinaryAddress};
use whyhang_debuginfo::symbols;
use whyhang_debuginfo::symbols::excerpts::{self, SourceOrigin};
use whyhang_model::{CodeAddress, ModuleId, ModuleRole, SourceFrame, SourceLine, Symbols};
use whyhang_target::sync::lock;
use whyhang_target::timeout;

use crate::graph::{FlowGraph, NodeKind};
use crate::machine::{self, Imports};
use crate::source::SourceFile;

type Cache<K, V> = Mutex<HashMap<K, V>>;

/// The function that holds an instruction, and then those that are inlined there.
pub type SourceFrames = Arc<[SourceFrame]>;

#[derive(Default)]
pub struct Code {
    owner: Option<u32>,
    texts: Cache<String, Option<Arc<str>>>,
    /// By path, and by the address of the unit that they were compiled in.
    files: Cache<(String, usize), Option<Arc<SourceFile>>>,
    /// By path, and by the function's first line or else a line in it.
    source_graphs: Cache<(SourceLine, Option<String>), Option<Arc<FlowGraph>>>,
    imports: Cache<ModuleId, Arc<Imports>>,
    machine_graphs: Cache<CodeAddress, Option<Arc<FlowGraph>>>,
    frames: Cache<CodeAddress, SourceFrames>,
}

fn cached<K: Eq + Hash, V: Clone>(cache: &Cache<K, V>, key: K, make: impl FnOnce() -> V) -> V {
    lock(cache).entry(key).or_insert_with(make).clone()
}

impl Code {
    /// Source files are read only as far as `owner` may.
    pub fn new(owner: Option<u32>) -> Self {
        Self {
            owner,
            ..Self::default()
        }
    }

    pub(crate) fn frames(&self, place: &BinaryAddress) -> SourceFrames {
        self.look_up(&place.binary, [place.offset]);
        let known = lock(&self.frames).get(&place.address()).cloned();
        known.unwrap_or_default()
    }

    /// One pass over a unit serves any number of addresses.
    fn look_up(&self, binary: &Arc<Binary>, offsets: impl IntoIterator<Item = u64>) {
        let (module, mut offsets) = (binary.id, BTreeSet::from_iter(offsets));
        let known = lock(&self.frames);
        offsets.retain(|&offset| !known.contains_key(&CodeAddress { module, offset }));
        drop(known);
        if offsets.is_empty() {
            return;
        }
        let offsets = Vec::from_iter(offsets);
        let mut found = binary.debug_info().frames(&offsets);
        for offset in offsets {
            let frames = found.remove(&offset).unwrap_or_default();
            let (address, location) = symbols::locate(binary, offset, frames);
            lock(&self.frames).insert(address, location.frames().cloned().collect());
        }
    }

    /// That of the function around `place`, if it has debug information.
    pub(crate) fn machine_graph(&self, place: &BinaryAddress) -> Option<Arc<FlowGraph>> {
        let binary = &place.binary;
        let unit = binary.debug_info().code_at(place.offset)?;
        let function = &unit.scopes[unit.scopes_at(place.offset).next()?];
        let (module, offset) = (binary.id, function.entry);
        let key = CodeAddress { module, offset };
        // Looking up frames runs other work of the thread pool, so no lock may be held then.
        let known = lock(&self.machine_graphs).get(&key).cloned();
        known.unwrap_or_else(|| {
            let imports = cached(&self.imports, module, || Arc::new(Imports::of(&binary.elf)));
            let graph = machine::graph(binary, &imports, &function.ranges);
            let nodes = graph.iter().flat_map(|graph| &graph.nodes);
            let wanted = nodes.flat_map(|node| match node.kind {
                NodeKind::Call(_) => vec![node.code.end - 1],
                NodeKind::Jump { compare, .. } => vec![node.code.end - 1, compare],
                _ => Vec::new(),
            });
            self.look_up(binary, wanted);
            cached(&self.machine_graphs, key, || graph.map(Arc::new))
        })
    }

    /// That of `frame`, which is one of those at `place`. A function has just one.
    pub(crate) fn source_graph(
        &self,
        place: &BinaryAddress,
        frame: &SourceFrame,
    ) -> Option<Arc<FlowGraph>> {
        let source = (frame.source.as_ref())
            .filter(|it| place.binary.module.role == ModuleRole::Program && !it.is_borrowed())?;
        let file = self.file(place, &source.path)?;
        let graph = file.graph(source.line, frame.function.as_deref().unwrap_or_default())?;
        let lines = graph.nodes.iter().map(|node| *node.lines.start());
        let first = SourceLine {
            line: lines.filter(|&line| line > 0).min()?,
            ..source.clone()
        };
        cached(&self.source_graphs, (first, frame.function.clone()), || {
            Some(Arc::new(graph))
        })
    }

    fn file(&self, place: &BinaryAddress, path: &str) -> Option<Arc<SourceFile>> {
        let text = cached(&self.texts, path.to_owned(), || {
            let (path, origin) = (path.to_owned(), SourceOrigin::of(&place.binary));
            let owner = self.owner;
            let read = move || excerpts::read_source(Path::new(&path), &origin, owner);
            let bytes = timeout::run(excerpts::LIMIT, read).flatten()?;
            Some(String::from_utf8_lossy(&bytes).into())
        })?;
        let unit = place.binary.debug_info().code_at(place.offset)?;
        let key = (path.to_owned(), Arc::as_ptr(&unit).addr());
        cached(&self.files, key, || {
            let lines = unit.lines.rows().iter().filter_map(|row| row.line);
            let own = lines.filter(|&line| unit.lines.path(line) == path);
            SourceFile::new(path, &text, &own.map(|line| line.number).collect()).map(Arc::new)
        })
    }

    /// The text of those of `lines` whose files have been read.
    pub fn excerpts<'a>(&self, lines: impl Iterator<Item = &'a SourceLine>) -> Symbols {
        let mut symbols = Symbols::default();
        for line in lines {
            if let Some(Some(text)) = lock(&self.texts).get(&line.path) {
                let mut file = excerpts::excerpt(&line.path, text, [line.line].into());
                symbols.excerpts.extend(file.excerpts.remove_entry(line));
            }
        }
        symbols
    }
}
