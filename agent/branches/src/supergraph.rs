//! The flow graphs along some paths, joined at their calls. A function is in it once for each
//! place that calls it, so a return leads back to just that place.

use std::sync::Arc;

use crate::graph::{Exit, FlowGraph, Node, NodeKind};
use crate::paths::{Function, Hop};

const MAX_VERTICES: usize = 1 << 18;

#[derive(Default)]
pub struct Supergraph {
    pub next: Vec<Vec<usize>>,
    /// For each vertex that stands for a node, the indexes of its activation and of that node.
    pub origins: Vec<Option<(usize, usize)>>,
    /// Those with a graph. Each comes before the ones that it calls.
    pub activations: Vec<Activation>,
    /// For each path, the vertex of the MPI call at its end.
    pub ends: Vec<usize>,
    /// A call of the program's own is missing from its graph, or its function has none.
    pub has_lost_calls: bool,
}

/// One call of a function.
pub struct Activation {
    pub function: Function,
    pub graph: Arc<FlowGraph>,
    /// For each path, the node at which it goes on, if it leads through here.
    pub calls: Vec<Option<usize>>,
}

/// The index of a path, and what is left of it.
type Rest<'a> = (usize, &'a [Hop]);

/// Where a function leads when it returns, and when it throws.
#[derive(Clone, Copy)]
struct Caller {
    after: usize,
    handler: Option<usize>,
}

impl Supergraph {
    /// None if the paths have no function in common.
    pub fn new(paths: &[Vec<Hop>]) -> Option<Self> {
        let mut rests = aligned(paths)?;
        // What lies outside the first function with a graph only starts the program, or else is
        // Python or a library, which may call it again.
        let mut may_repeat = false;
        while let Some(first) = rests[0].1.first().filter(|hop| hop.nodes.is_empty())
            && (rests.iter()).all(|(_, it)| it.first().is_some_and(|it| it.is_call_of(first)))
            && let Some(inner) = aligned_rests(&rests)
        {
            may_repeat |= first.function.is_none();
            rests = inner;
        }
        let mut all = Self {
            ends: vec![0; paths.len()],
            ..Self::default()
        };
        let (after, handler) = (all.add_vertex(), None);
        let entry = all.unfold(&rests, Caller { after, handler })?;
        all.next[after].extend(may_repeat.then_some(entry));
        Some(all)
    }

    pub fn node(&self, vertex: usize) -> Option<(&Activation, usize, &Node)> {
        let (activation, node) = self.origins[vertex]?;
        let activation = &self.activations[activation];
        Some((activation, node, &activation.graph.nodes[node]))
    }

    fn add_vertex(&mut self) -> usize {
        self.next.push(Vec::new());
        self.origins.push(None);
        self.next.len() - 1
    }

    /// Adds the function in which all of `rests` begin, and gives its entry.
    fn unfold(&mut self, rests: &[Rest], caller: Caller) -> Option<usize> {
        let Some(first) = rests.first()?.1.first() else {
            let end = self.add_vertex();
            self.next[end].push(caller.after);
            rests.iter().for_each(|&(path, _)| self.ends[path] = end);
            return Some(end);
        };
        let is_known = rests.iter().all(|(_, hops)| !hops[0].nodes.is_empty());
        self.has_lost_calls |= rests.iter().any(|(_, hops)| hops[0].is_lost());
        let calls = grouped(rests, |one, other| match is_known {
            true => one[0].nodes == other[0].nodes,
            false => one[0].is_call_of(&other[0]),
        });
        let graph = match first.graph.as_ref().filter(|_| is_known) {
            Some(graph) => Arc::clone(graph),
            None => Arc::new(unknown_function(calls.len())),
        };
        let base = self.add_nodes(&graph, caller)?;
        if let Some(function) = first.function.clone().filter(|_| is_known) {
            let (activation, mut calls) = (self.activations.len(), vec![None; self.ends.len()]);
            (rests.iter()).for_each(|&(path, hops)| calls[path] = Some(hops[0].nodes[0]));
            (0..graph.nodes.len()).for_each(|at| self.origins[base + at] = Some((activation, at)));
            self.activations.push(Activation {
                function,
                graph: Arc::clone(&graph),
                calls,
            });
        }
        for (group, number) in calls.iter().zip(UNKNOWN_CALLS..) {
            let nodes = if is_known {
                &group[0].1[0].nodes[..]
            } else {
                &[number]
            };
            let after = self.add_vertex();
            let handler = graph.nodes[nodes[0]].handler.map(|node| base + node);
            let handler = handler.or(caller.handler);
            let inner = Vec::from_iter(group.iter().map(|&(path, hops)| (path, &hops[1..])));
            let callees = grouped(&inner, |one, other| match (one.first(), other.first()) {
                (Some(one), Some(other)) => one.is_in_function_of(other),
                (one, other) => one.or(other).is_none(),
            });
            let entries = callees
                .iter()
                .map(|it| self.unfold(it, Caller { after, handler }));
            let entries = entries.collect::<Option<Vec<_>>>()?;
            for node in nodes {
                let following = std::mem::replace(&mut self.next[base + node], entries.clone());
                self.next[after].extend(following);
            }
        }
        Some(base)
    }

    /// Gives the vertex of the first node.
    fn add_nodes(&mut self, graph: &FlowGraph, caller: Caller) -> Option<usize> {
        let base = Some(self.next.len()).filter(|base| base + graph.nodes.len() < MAX_VERTICES)?;
        for node in &graph.nodes {
            let exit = node.exit.and_then(|exit| match exit {
                Exit::Return => Some(caller.after),
                Exit::Throw => node.handler.map(|node| base + node).or(caller.handler),
            });
            let vertex = self.add_vertex();
            self.next[vertex].extend(node.next.iter().map(|node| base + node).chain(exit));
        }
        Some(base)
    }
}

/// The first call in an [`unknown_function`].
const UNKNOWN_CALLS: usize = 2;

/// For a function whose code is not known: it makes one of its calls, and then any more of them.
fn unknown_function(calls: usize) -> FlowGraph {
    let leading_to = |next: Vec<usize>| Node {
        next,
        ..Node::new(NodeKind::Join)
    };
    let any = || leading_to(Vec::from_iter(UNKNOWN_CALLS..UNKNOWN_CALLS + calls));
    let exit = Some(Exit::Return);
    let mut nodes = vec![any(), Node { exit, ..any() }];
    nodes.extend((0..calls).map(|_| leading_to(vec![1])));
    FlowGraph { nodes }
}

/// The paths from the outermost function on that all of them have. Deep ones lack their outer ends.
fn aligned(paths: &[Vec<Hop>]) -> Option<Vec<Rest<'_>>> {
    paths.first()?.iter().find_map(|root| {
        let start = |hops: &[Hop]| hops.iter().position(|hop| hop.is_in_function_of(root));
        let rests = paths.iter().enumerate();
        (rests.map(|(path, hops)| Some((path, &hops[start(hops)?..])))).collect()
    })
}

/// Without their first hops, if they then begin in one function.
fn aligned_rests<'a>(rests: &[Rest<'a>]) -> Option<Vec<Rest<'a>>> {
    let root = rests.first()?.1.get(1)?;
    let inner = |&(path, hops): &Rest<'a>| {
        (hops.get(1)?.is_in_function_of(root)).then(|| (path, &hops[1..]))
    };
    rests.iter().map(inner).collect()
}

fn grouped<'a>(
    rests: &[Rest<'a>],
    is_alike: impl Fn(&[Hop], &[Hop]) -> bool,
) -> Vec<Vec<Rest<'a>>> {
    let mut groups = Vec::<Vec<Rest>>::new();
    for &rest in rests {
        match groups.iter_mut().find(|group| is_alike(group[0].1, rest.1)) {
            Some(group) => group.push(rest),
            None => groups.push(vec![rest]),
        }
    }
    groups
}
