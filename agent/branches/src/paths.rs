//! The calls of a path, as nodes in the flow graphs of their functions.

use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_model::{
    CallKind, CallPath, CodeAddress, ModuleRole, MpiCall, SourceFrame, SourceLine,
};

use crate::code::{Code, SourceFrames};
use crate::graph::{Call, Exit, FlowGraph, Node, names};
use crate::source;

/// The outer frames of a deeper path are left out.
const MAX_SITES: usize = 96;
const MAX_TAIL_CALLS: usize = 4;

/// One frame of a path.
pub struct Site {
    address: CodeAddress,
    /// None for Python's frames.
    place: Option<BinaryAddress>,
    frames: SourceFrames,
    machine: Option<(Arc<FlowGraph>, usize)>,
}

/// A function as the source has it, in one call.
#[derive(Clone)]
pub struct Function {
    pub place: BinaryAddress,
    /// How many of the functions inlined at `place` lie below it.
    pub inlined_below: usize,
    pub frame: SourceFrame,
    /// The nearest of the program's own lines that led to it.
    pub called_at: Option<SourceLine>,
}

/// One call in one function.
pub struct Hop {
    pub address: CodeAddress,
    pub function: Option<Function>,
    pub graph: Option<Arc<FlowGraph>>,
    /// The call's node, and then those that may stand for it. Empty if it was not found.
    pub nodes: Vec<usize>,
}

impl Site {
    fn new(code: &Code, address: CodeAddress, place: Option<BinaryAddress>) -> Self {
        let machine = place.as_ref().and_then(|place| {
            let graph = code.machine_graph(place)?;
            let node = (graph.nodes.iter()).rposition(|node| node.code.contains(&place.offset))?;
            Some((graph, node))
        });
        Self {
            address,
            frames: place
                .iter()
                .flat_map(|it| code.frames(it).to_vec())
                .collect(),
            place,
            machine,
        }
    }

    fn call(&self) -> Option<&Call> {
        let (graph, node) = self.machine.as_ref()?;
        graph.nodes[*node].call()
    }

    fn name(&self) -> Option<String> {
        Some(names::plain(self.frames.first()?.function.as_ref()?))
    }

    fn function(&self, depth: usize, called_at: &Option<SourceLine>) -> Option<Function> {
        Some(Function {
            place: self.place.clone()?,
            frame: self.frames.get(depth)?.clone(),
            inlined_below: self.frames.len() - 1 - depth,
            called_at: called_at.clone(),
        })
    }

    /// The calls of its function, each with its frames.
    fn all_calls(&self, code: &Code) -> Vec<(usize, SourceFrames)> {
        let Some(((graph, _), place)) = self.machine.as_ref().zip(self.place.as_ref()) else {
            return Vec::new();
        };
        let frames = |node: usize| code.frames(&last_byte(place, &graph.nodes[node]));
        let calls = graph.select(|node| node.call().is_some());
        Vec::from_iter(calls.into_iter().map(|node| (node, frames(node))))
    }
}

/// That of a node of the function at `near`.
pub fn last_byte(near: &BinaryAddress, node: &Node) -> BinaryAddress {
    BinaryAddress {
        offset: node.code.end.saturating_sub(1),
        ..near.clone()
    }
}

/// The frames of `path` that are not MPI's or the C library's, with those that tail calls hid.
pub fn sites(code: &Code, space: &AddressSpace, path: &CallPath) -> Vec<Site> {
    let mut sites = Vec::new();
    for &address in &path.0[path.0.len().saturating_sub(MAX_SITES)..] {
        let mut binaries = space.maps.code().map(|(_, file)| space.binary(file));
        let binary = binaries.find(|binary| binary.id == address.module);
        let offset = address.offset;
        let place = binary.map(|binary| BinaryAddress { binary, offset });
        let is_wanted = |place: &BinaryAddress| {
            // A frame whose tail call is not known stands at its function's start.
            matches!(
                place.binary.module.role,
                ModuleRole::Program | ModuleRole::Library
            ) && place
                .function()
                .is_none_or(|it| it.start != offset || it.size <= 5)
        };
        if place.as_ref().is_none_or(is_wanted) {
            let site = Site::new(code, address, place);
            add_tail_calls(code, &mut sites, Some(&site));
            sites.push(site);
        }
    }
    add_tail_calls(code, &mut sites, None);
    sites
}

/// Goes on from the last of `sites` to the function of `next`, or else to an MPI call.
fn add_tail_calls(code: &Code, sites: &mut Vec<Site>, next: Option<&Site>) {
    let is_goal = |call: &Call| match next {
        Some(next) => next.name().is_some_and(|name| name == call.name),
        None => MpiCall::from_symbol(&call.name).is_some_and(|it| it.kind() != CallKind::Local),
    };
    let more = sites
        .last()
        .and_then(|last| tail_calls(code, last, &is_goal, MAX_TAIL_CALLS));
    sites.extend(more.into_iter().flatten());
}

/// None unless the jumps of just one line lead to the goal.
fn tail_calls(
    code: &Code,
    from: &Site,
    is_goal: &dyn Fn(&Call) -> bool,
    depth: usize,
) -> Option<Vec<Site>> {
    let call = from.call()?;
    if is_goal(call) {
        return Some(Vec::new());
    }
    let callee = BinaryAddress {
        offset: call.target.filter(|_| depth > 0)?,
        ..from.place.clone()?
    };
    let graph = code.machine_graph(&callee)?;
    let jumps =
        (graph.nodes.iter()).filter(|it| it.call().is_some() && it.exit == Some(Exit::Return));
    let mut chains = jumps.take(8).filter_map(|node| {
        let place = last_byte(&callee, node);
        let site = Site::new(code, place.address(), Some(place));
        let mut chain = tail_calls(code, &site, is_goal, depth - 1)?;
        chain.insert(0, site);
        Some(chain)
    });
    let first = chains.next()?;
    (chains.all(|other| other[0].frames == first[0].frames)).then_some(first)
}

/// One for each function as the source has it, inlined or not.
pub fn source_hops(code: &Code, sites: &[Site]) -> Vec<Hop> {
    let (mut hops, mut called_at) = (Vec::new(), None);
    for (index, site) in sites.iter().enumerate() {
        let calls = site.all_calls(code);
        for depth in 0..site.frames.len().max(1) {
            let function = site.function(depth, &called_at);
            let graph = (function.as_ref()).and_then(|it| code.source_graph(&it.place, &it.frame));
            let source = site.frames.get(depth).and_then(|it| it.source.as_ref());
            let callee = match site.frames.get(depth + 1) {
                Some(inlined) => inlined.function.as_deref().map(names::plain),
                None => (site.call().map(|call| call.name.clone()))
                    .filter(|name| !name.is_empty())
                    .or_else(|| sites.get(index + 1)?.name()),
            };
            let nodes = graph.as_ref().zip(source).and_then(|(graph, source)| {
                let node = source::call_node(graph, source.line, &callee.unwrap_or_default())?;
                Some([vec![node], merged_with(graph, node, source, &calls)].concat())
            });
            hops.push(Hop {
                address: site.address,
                function,
                graph,
                nodes: nodes.unwrap_or_default(),
            });
            if site.place.as_ref().is_some_and(is_programs) && source.is_some() {
                called_at = source.cloned();
            }
        }
    }
    hops
}

pub fn is_programs(place: &BinaryAddress) -> bool {
    place.binary.module.role == ModuleRole::Program
}

/// The other calls of the same function, if the optimiser has left one instruction for them all.
fn merged_with(
    graph: &FlowGraph,
    node: usize,
    source: &SourceLine,
    instructions: &[(usize, SourceFrames)],
) -> Vec<usize> {
    let Some(call) = graph.nodes[node].call() else {
        return Vec::new();
    };
    let mut others = graph.select(|it| it.call().is_some_and(|other| other.name == call.name));
    others.retain(|&other| other != node);
    let frames = instructions.iter().flat_map(|(_, frames)| frames.iter());
    let lines = Vec::from_iter(frames.filter_map(|frame| frame.source.as_ref()));
    let has_instruction = |&other: &usize| {
        let other = &graph.nodes[other];
        let construct = other.call().and_then(|call| call.construct);
        let is_its = |line| other.lines.contains(&line) || construct == Some(line);
        (lines.iter()).any(|it| is_its(it.line) && it.path == source.path)
    };
    match instructions.is_empty() || others.iter().any(has_instruction) {
        true => Vec::new(),
        false => others,
    }
}

/// One for each frame. `with_copies` lets those calls stand for one that the optimiser has copied
/// from the same line.
pub fn machine_hops(code: &Code, sites: &[Site], with_copies: bool) -> Vec<Hop> {
    let (mut hops, mut called_at) = (Vec::new(), None);
    for site in sites {
        let mut nodes = Vec::new();
        if let Some((graph, node)) = &site.machine {
            nodes.push(*node);
            let name = |node: usize| graph.nodes[node].call().map(|call| &call.name);
            let has_line = site.frames.iter().all(|frame| frame.source.is_some());
            let mut copies = site.all_calls(code);
            copies.retain(|(other, frames)| *frames == site.frames && name(*other) == name(*node));
            if with_copies && has_line && !copies.is_empty() {
                nodes = Vec::from_iter(copies.into_iter().map(|(node, _)| node));
            }
        }
        hops.push(Hop {
            address: site.address,
            function: site.function(0, &called_at),
            graph: site.machine.as_ref().map(|(graph, _)| Arc::clone(graph)),
            nodes,
        });
        if site.place.as_ref().is_some_and(is_programs) {
            called_at = (site.frames.iter().rev().find_map(|it| it.source.clone())).or(called_at);
        }
    }
    hops
}

impl Hop {
    pub fn is_in_function_of(&self, other: &Self) -> bool {
        let name = |hop: &'_ Self| hop.function.as_ref().map(|it| it.frame.function.clone());
        let graph = |hop: &Self| hop.graph.as_ref().map(Arc::as_ptr);
        (self.address.module, graph(self)) == (other.address.module, graph(other))
            && name(self) == name(other)
    }

    /// It has a line of the program's own, but its place in a graph is not known.
    pub fn is_lost(&self) -> bool {
        self.nodes.is_empty()
            && self.function.as_ref().is_some_and(|it| {
                let source = it.frame.source.as_ref();
                is_programs(&it.place) && source.is_none_or(|line| !line.is_borrowed())
            })
    }
}

impl Function {
    /// Another line of its file.
    pub fn line(&self, line: u32) -> Option<SourceLine> {
        let path = self.frame.source.as_ref()?.path.clone();
        Some(SourceLine { path, line })
    }
}
