//! Following the waits to where they end, which separates culprits from those behind them.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use whyhang_model::{Rank, RankSet};

use super::graph::Model;
use super::graph::Target;

pub struct Roots {
    /// Ranks that wait for each other, and for nobody outside who could help.
    pub knots: Vec<RankSet>,
    /// Ranks that are waited for, and are not known to wait for anyone.
    pub ends: RankSet,
}

pub fn find(model: &Model, stuck: &RankSet) -> Roots {
    let (waiters, mut graph) = (&model.waiters, DiGraph::<Option<Rank>, ()>::new());
    let beyond = graph.add_node(None);
    let mut nodes = vec![beyond; waiters.ranks.end()];
    for rank in waiters.ranks.iter() {
        nodes[rank.index()] = graph.add_node(Some(rank));
    }
    let (mut ends, mut groups) = (RankSet::default(), vec![None; model.groups.len()]);
    for (rank, _, need) in waiters.needs_of(&waiters.ranks) {
        let (node, is_stuck) = match need.on {
            Target::Rank(other) if waiters.has(other) => {
                (nodes[other.index()], stuck.contains(other))
            }
            Target::Rank(other) => {
                ends.insert(other);
                (beyond, stuck.contains(other))
            }
            Target::Group(index) => *groups[index as usize].get_or_insert_with(|| {
                let (members, node) = (&model.groups[index as usize], graph.add_node(None));
                for member in (members & &waiters.ranks).iter() {
                    graph.add_edge(node, nodes[member.index()], ());
                }
                if !members.is_subset(&waiters.ranks) {
                    graph.add_edge(node, beyond, ());
                    ends |= &(members - &waiters.ranks);
                }
                (node, members.is_subset(stuck))
            }),
        };
        // A rank that is proven stuck is so whatever the unstuck ones do.
        if is_stuck || !stuck.contains(rank) {
            graph.add_edge(nodes[rank.index()], node, ());
        }
    }

    let components = kosaraju_scc(&graph);
    let mut component_of = vec![0; graph.node_count()];
    for (nodes, index) in components.iter().zip(0u32..) {
        nodes
            .iter()
            .for_each(|node| component_of[node.index()] = index);
    }
    let is_knot = |&(nodes, index): &(&Vec<NodeIndex>, u32)| {
        let mut onward = nodes
            .iter()
            .flat_map(|&node| graph.neighbors(node))
            .peekable();
        onward.peek().is_some() && onward.all(|next| component_of[next.index()] == index)
    };
    let knots = components.iter().zip(0..).filter(is_knot);
    let knots = knots.map(|(nodes, _)| nodes.iter().filter_map(|&node| graph[node]).collect());
    let mut knots: Vec<_> = knots.filter(|knot: &RankSet| !knot.is_empty()).collect();
    knots.sort_by_cached_key(|knot| {
        (
            knot.first().is_none_or(|rank| !stuck.contains(rank)),
            knot.first(),
        )
    });
    Roots { knots, ends }
}
