//! The calls of a path, as nodes in the flow graphs of their functions.

use std::collections::BTreeSet;
use std::sync::Arc;

use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_model::{CodeAddress, SourceFrame, SourceLine};

use super::{Site, is_programs};
use crate::code::{Code, SourceFrames};
use crate::graph::{FlowGraph, names};
use crate::source;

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
    fn function(
        &self,
        frames: &[SourceFrame],
        depth: usize,
        called_at: &Option<SourceLine>,
    ) -> Option<Function> {
        Some(Function {
            place: self.place.clone()?,
            frame: frames.get(depth)?.clone(),
            inlined_below: frames.len() - 1 - depth,
            called_at: called_at.clone(),
        })
    }
}

/// One for each function as the source has it, inlined or not.
pub fn source_hops(code: &Code, sites: &[Site]) -> Vec<Hop> {
    let (mut hops, mut called_at) = (Vec::new(), None);
    for (index, site) in sites.iter().enumerate() {
        let calls = site.all_calls(code);
        let frames = Vec::from_iter(site.place.iter().flat_map(|it| code.frames_near(it)));
        for depth in 0..frames.len().max(1) {
            let function = site.function(&frames, depth, &called_at);
            let graph = (function.as_ref()).and_then(|it| code.source_graph(&it.place, &it.frame));
            let source = frames.get(depth).and_then(|it| it.source.as_ref());
            let callee = match frames.get(depth + 1) {
                Some(inlined) => inlined.function.as_deref().map(names::plain),
                None => (site.call().map(|call| call.name.clone()))
                    .filter(|name| !name.is_empty())
                    .or_else(|| sites.get(index + 1)?.name()),
            };
            let nodes = graph.as_ref().zip(source).and_then(|(graph, source)| {
                let callee = callee.unwrap_or_default();
                let (merged, apart) = merged_calls(graph, &callee, &source.path, &calls);
                if site.frames[depth].source.is_none() {
                    return Some(merged);
                }
                let node = source::call_node(graph, source.line, &callee)?;
                let others = merged.into_iter().filter(|_| apart == [node]);
                Some([node].into_iter().chain(others).collect())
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

/// The calls of `callee` in a graph from the file `path`: those whose lines have none of the call
/// `instructions`, and the others. The optimiser makes one instruction of equal calls, to which GCC
/// gives the line of one of them, and Clang none.
fn merged_calls(
    graph: &FlowGraph,
    callee: &str,
    path: &str,
    instructions: &[(usize, SourceFrames)],
) -> (Vec<usize>, Vec<usize>) {
    let frames = instructions.iter().flat_map(|(_, frames)| frames.iter());
    let lines = frames.filter_map(|frame| frame.source.as_ref());
    let lines = BTreeSet::from_iter(lines.filter(|it| it.path == path).map(|it| it.line));
    let is_merged = |&node: &usize| {
        let node = &graph.nodes[node];
        let construct = node.call().and_then(|call| call.construct);
        !node
            .lines
            .clone()
            .chain(construct)
            .any(|line| lines.contains(&line))
    };
    let calls = graph.select(|it| it.call().is_some_and(|call| call.name == callee));
    calls.into_iter().partition(is_merged)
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
            function: site.function(&site.frames, 0, &called_at),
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
    /// For hops without nodes. One call of an inlined function spreads over many addresses.
    pub fn is_call_of(&self, other: &Self) -> bool {
        let line = |hop: &Self| hop.function.as_ref()?.frame.source.clone();
        self.address == other.address || line(self).is_some_and(|own| Some(own) == line(other))
    }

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
