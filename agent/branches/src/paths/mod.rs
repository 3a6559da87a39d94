//! The frames of a call path, and the calls in their machine code.

mod hops;
mod nearby;
mod throws;

use std::sync::Arc;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_model::{CallKind, CallPath, CodeAddress, ModuleRole, MpiCall, SourceFrame};

pub use self::hops::{Function, Hop, machine_hops, source_hops};
pub use self::nearby::CallSearch;
pub use self::throws::throws_before;
use crate::code::{Code, SourceFrames};
use crate::graph::{Call, Exit, FlowGraph, Node, names};

/// The outer frames of a deeper path are left out.
const MAX_SITES: usize = 96;
/// One after the other, and out of one function.
const MAX_TAIL_CALLS: usize = 4;
const MAX_JUMPS: usize = 8;

/// One frame of a path.
#[derive(Clone)]
pub struct Site {
    address: CodeAddress,
    /// None for Python's frames.
    place: Option<BinaryAddress>,
    frames: SourceFrames,
    machine: Option<(Arc<FlowGraph>, usize)>,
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
            frames: place.as_ref().map(|it| code.frames(it)).unwrap_or_default(),
            place,
            machine,
        }
    }

    /// At a node of the function around `near`.
    fn at(code: &Code, near: &BinaryAddress, node: &Node) -> Self {
        let place = last_byte(near, node);
        Self::new(code, place.address(), Some(place))
    }

    /// The start of the function that it calls, if that is in the same binary.
    fn target(&self) -> Option<BinaryAddress> {
        Some(BinaryAddress {
            offset: self.call()?.target?,
            ..self.place.clone()?
        })
    }

    fn callee(&self, code: &Code) -> Option<(BinaryAddress, Arc<FlowGraph>)> {
        let start = self.target()?;
        let graph = code.machine_graph(&start)?;
        Some((start, graph))
    }

    fn call(&self) -> Option<&Call> {
        let (graph, node) = self.machine.as_ref()?;
        graph.nodes[*node].call()
    }

    /// The plain name of the function that it calls. Empty if that is not known.
    pub fn called(&self) -> &str {
        self.call().map_or("", |call| &call.name)
    }

    /// Its function, and those that are inlined here.
    pub fn frames(&self) -> &[SourceFrame] {
        &self.frames
    }

    /// That of the function which it calls, if that is in the same binary.
    pub fn callee_frame(&self, code: &Code) -> Option<SourceFrame> {
        code.frames(&self.target()?).first().cloned()
    }

    pub fn innermost_function(&self) -> Option<String> {
        self.frames.last()?.function.clone()
    }

    fn name(&self) -> Option<String> {
        Some(names::plain(self.frames.first()?.function.as_ref()?))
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
    let Some(last) = sites.last() else {
        return;
    };
    // A library's function may have made a tail call of its own.
    let is_import = |call: &Call| {
        call.target.is_none()
            && MpiCall::from_symbol(&call.name).is_none()
            && next.is_some_and(|next| next.address.module != last.address.module)
    };
    let more = tail_calls(code, last, &is_goal, MAX_TAIL_CALLS)
        .or_else(|| tail_calls(code, last, &is_import, MAX_TAIL_CALLS));
    sites.extend(more.into_iter().flatten());
}

/// None unless the jumps of just one line lead to the goal.
fn tail_calls(
    code: &Code,
    from: &Site,
    is_goal: &dyn Fn(&Call) -> bool,
    depth: usize,
) -> Option<Vec<Site>> {
    if is_goal(from.call()?) {
        return Some(Vec::new());
    }
    let (callee, graph) = from.callee(code).filter(|_| depth > 0)?;
    let jumps =
        (graph.nodes.iter()).filter(|it| it.call().is_some() && it.exit == Some(Exit::Return));
    let mut chains = jumps.take(MAX_JUMPS).filter_map(|node| {
        let site = Site::at(code, &callee, node);
        let mut chain = tail_calls(code, &site, is_goal, depth - 1)?;
        chain.insert(0, site);
        Some(chain)
    });
    let first = chains.next()?;
    (chains.all(|other| other[0].frames == first[0].frames)).then_some(first)
}

pub fn is_programs(place: &BinaryAddress) -> bool {
    place.binary.module.role == ModuleRole::Program
}
