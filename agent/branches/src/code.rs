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
    /// By a line and the name of its function. All lines of one get the graph of its first.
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

    /// As `frames`, but an instruction without a line gets that of the code before it.
    pub(crate) fn frames_near(&self, place: &BinaryAddress) -> Vec<SourceFrame> {
        let mut frames = self.frames(place).to_vec();
        if let Some(innermost) = frames.last_mut().filter(|it| it.source.is_none())
            && let Some(unit) = place.binary.debug_info().code_at(place.offset)
        {
            let line = unit.lines.at(place.offset).and_then(|row| row.line);
            innermost.source = line.map(|line| unit.lines.source(line));
        }
        frames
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
        let key = (source.clone(), frame.function.clone());
        let known = lock(&self.source_graphs).get(&key).cloned();
        known.unwrap_or_else(|| {
            let graph = self.parse(place, source, &frame.function);
            cached(&self.source_graphs, key, || graph)
        })
    }

    fn parse(
        &self,
        place: &BinaryAddress,
        source: &SourceLine,
        function: &Option<String>,
    ) -> Option<Arc<FlowGraph>> {
        let file = self.file(place, &source.path)?;
        let graph = file.graph(source.line, function.as_deref().unwrap_or_default())?;
        let lines = graph.nodes.iter().map(|node| *node.lines.start());
        let first = SourceLine {
            line: lines.filter(|&line| line > 0).min()?,
            ..source.clone()
        };
        cached(&self.source_graphs, (first, function.clone()), || {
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
