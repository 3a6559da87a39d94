//! Finds the cycles and sinks of the wait-for graph. They separate the culprits from the ranks
//! that only wait behind them.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use whyhang_model::{Rank, RankSet};

use super::graph::{WaitGraph, WaitTarget};

pub struct CyclesAndSinks {
    /// Ranks that wait for each other, and for nobody outside who could help.
    pub cycles: Vec<RankSet>,
    /// Ranks that are waited for, and are not known to wait for anyone.
    pub sinks: RankSet,
}

pub fn find(waits: &WaitGraph) -> CyclesAndSinks {
    let stuck = &waits.stuck;
    let (waiters, mut graph) = (&waits.waiters, DiGraph::<Option<Rank>, ()>::new());
    let beyond = graph.add_node(None);
    let mut nodes = vec![beyond; waiters.ranks.end()];
    for rank in waiters.ranks.iter() {
        nodes[rank.index()] = graph.add_node(Some(rank));
    }
    let (mut sinks, mut groups) = (RankSet::default(), vec![None; waits.groups.len()]);
    for (rank, _, need) in waiters.needs_of(&waiters.ranks) {
        let (node, is_stuck) = match need.on {
            WaitTarget::Rank(other) if waiters.has(other) => {
                (nodes[other.index()], stuck.contains(other))
            }
            WaitTarget::Rank(other) => {
                sinks.insert(other);
                (beyond, stuck.contains(other))
            }
            WaitTarget::Group(index) => *groups[index as usize].get_or_insert_with(|| {
                let (members, node) = (&waits.groups[index as usize], graph.add_node(None));
                for member in (members & &waiters.ranks).iter() {
                    graph.add_edge(node, nodes[member.index()], ());
                }
                if !members.is_subset(&waiters.ranks) {
                    graph.add_edge(node, beyond, ());
                    sinks |= &(members - &waiters.ranks);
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
    let is_closed_cycle = |&(nodes, index): &(&Vec<NodeIndex>, u32)| {
        let mut onward = nodes
            .iter()
            .flat_map(|&node| graph.neighbors(node))
            .peekable();
        onward.peek().is_some() && onward.all(|next| component_of[next.index()] == index)
    };
    let cycles = components.iter().zip(0..).filter(is_closed_cycle);
    let cycles = cycles.map(|(nodes, _)| nodes.iter().filter_map(|&node| graph[node]).collect());
    let mut cycles: Vec<_> = cycles.filter(|cycle: &RankSet| !cycle.is_empty()).collect();
    cycles.sort_by_cached_key(|cycle| {
        (
            cycle.first().is_none_or(|rank| !stuck.contains(rank)),
            cycle.first(),
        )
    });
    CyclesAndSinks { cycles, sinks }
}
