//! Telling a chain of waits from a cycle, among ranks that share a box.

use std::fmt;

use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};
use whyhang_analysis::waits::graph::{WaitGraph, WaitTarget};
use whyhang_model::{Rank, RankSet};

/// Of a longer chain, only the ends are named.
const MAX_NAMED: usize = 5;

pub struct Chain {
    /// Each waits for the next. The last may be outside the box.
    ranks: Vec<Rank>,
    /// It passes through all ranks of the box.
    is_whole: bool,
}

/// The longest path of waits among `ranks`, or nothing if they have a cycle.
pub fn longest(waits: &WaitGraph, ranks: &RankSet) -> Option<Chain> {
    // A group that many wait for is a node without a rank, so that it costs its size only once.
    let mut graph = DiGraph::<Option<Rank>, ()>::new();
    let mut nodes = vec![None; ranks.end()];
    for rank in ranks.iter() {
        nodes[rank.index()] = Some(graph.add_node(Some(rank)));
    }
    let node_of = |rank: Rank| nodes.get(rank.index()).copied().flatten();
    let mut groups = vec![None; waits.groups.len()];
    for (rank, _, need) in waits.waiters.needs_of(ranks) {
        let target = match need.on {
            WaitTarget::Rank(other) => node_of(other),
            WaitTarget::Group(index) => Some(*groups[index as usize].get_or_insert_with(|| {
                let (members, group) = (&waits.groups[index as usize], graph.add_node(None));
                for member in (members & ranks).iter().filter_map(node_of) {
                    graph.add_edge(group, member, ());
                }
                group
            })),
        };
        if let Some((from, to)) = node_of(rank).zip(target) {
            graph.add_edge(from, to, ());
        }
    }

    let mut lengths = vec![0u32; graph.node_count()];
    let onward = |node: NodeIndex, lengths: &[u32]| {
        (graph.neighbors(node)).max_by_key(|next| lengths[next.index()])
    };
    for node in toposort(&graph, None).ok()?.into_iter().rev() {
        let rest = onward(node, &lengths).map_or(0, |next| lengths[next.index()]);
        lengths[node.index()] = rest + u32::from(graph[node].is_some());
    }
    let first = (graph.node_indices().rev()).max_by_key(|node| lengths[node.index()]);
    let path = std::iter::successors(first, |&node| onward(node, &lengths));
    let mut path = Vec::from_iter(path.filter_map(|node| graph[node]));
    let is_whole = path.len() as u64 == ranks.len();
    let mut calls = waits.waiters.calls_of(*path.last()?);
    if let (Some((_, [need])), None) = (calls.next(), calls.next())
        && let WaitTarget::Rank(beyond) = need.on
    {
        path.push(beyond);
    }
    Some(Chain {
        ranks: path,
        is_whole,
    })
}

/// `a chain: 0 → 1 → … → 12 → 13`
impl fmt::Display for Chain {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let steps = |ranks: &[Rank]| Vec::from_iter(ranks.iter().map(Rank::to_string)).join(" → ");
        out.write_str(match self.is_whole {
            true => "a chain: ",
            false => "chains; the longest is ",
        })?;
        match self.ranks.len() {
            ..=MAX_NAMED => out.write_str(&steps(&self.ranks)),
            length => {
                let (start, end) = (&self.ranks[..2], &self.ranks[length - 2..]);
                write!(out, "{} → … → {}", steps(start), steps(end))
            }
        }
    }
}
