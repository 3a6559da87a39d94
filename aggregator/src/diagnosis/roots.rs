//! Following the waits to where they end, which separates culprits from those behind them.

use std::collections::HashMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use whyhang_protocol::{Rank, RankSet};

use super::model::{Model, Target, within};

pub struct Roots {
    /// Ranks that wait for each other, and for nobody outside who could help.
    pub knots: Vec<RankSet>,
    /// Ranks that are waited for, and are not known to wait for anyone.
    pub ends: RankSet,
}

pub fn find(model: &Model, stuck: &RankSet) -> Roots {
    let mut graph = DiGraph::<Option<Rank>, ()>::new();
    let ranks: HashMap<_, _> = model
        .waiters
        .keys()
        .map(|&rank| (rank, graph.add_node(Some(rank))))
        .collect();
    let waiters: RankSet = model.waiters.keys().copied().collect();
    let beyond = graph.add_node(None);
    let (mut ends, mut groups) = (
        RankSet::default(),
        HashMap::<usize, (NodeIndex, bool)>::new(),
    );
    for (rank, _, need) in model.needs_of(&waiters) {
        let (node, is_stuck) = match need.on {
            Target::Rank(other) => (
                ranks.get(&other).copied().unwrap_or(beyond),
                stuck.contains(other),
            ),
            Target::Group(index) => *groups.entry(index).or_insert_with(|| {
                let (members, node) = (&model.groups[index], graph.add_node(None));
                let inside = within(&model.waiters, members).map(|(member, _)| ranks[&member]);
                let outside = (!(members - &waiters).is_empty()).then_some(beyond);
                graph.extend_with_edges(inside.chain(outside).map(|member| (node, member)));
                ends |= &(members - &waiters);
                (node, (members - stuck).is_empty())
            }),
        };
        if let (Target::Rank(other), true) = (need.on, node == beyond) {
            ends.insert(other);
        }
        // A rank that is proven stuck is so whatever the unstuck ones do.
        if is_stuck || !stuck.contains(rank) {
            graph.add_edge(ranks[&rank], node, ());
        }
    }

    let components = kosaraju_scc(&graph);
    let mut component_of = vec![0; graph.node_count()];
    for (index, nodes) in components.iter().enumerate() {
        nodes
            .iter()
            .for_each(|node| component_of[node.index()] = index);
    }
    let knots = components.iter().enumerate().filter_map(|(index, nodes)| {
        let mut onward = nodes
            .iter()
            .flat_map(|&node| graph.neighbors(node))
            .peekable();
        let is_knot =
            onward.peek().is_some() && onward.all(|next| component_of[next.index()] == index);
        Some(
            nodes
                .iter()
                .filter_map(|&node| graph[node])
                .collect::<RankSet>(),
        )
        .filter(|knot| is_knot && !knot.is_empty())
    });
    let mut knots: Vec<_> = knots.collect();
    knots.sort_by_key(|knot| {
        (
            knot.first().is_none_or(|rank| !stuck.contains(rank)),
            knot.first(),
        )
    });
    Roots { knots, ends }
}
