//! Searches in a graph that is given as the successors of each node.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};

const MAX_LOOP_DEPTH: usize = 32;

pub struct Loop {
    pub head: usize,
    /// For each node, whether it lies in the loop.
    pub holds: Vec<bool>,
}

pub fn reversed(next: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut previous = vec![Vec::new(); next.len()];
    for (from, all) in next.iter().enumerate() {
        all.iter().for_each(|&to| previous[to].push(from));
    }
    previous
}

/// For each node, the least sum of the costs of the nodes on a way to it from one of `starts`. A
/// node without a cost is not entered.
pub fn distances(
    next: &[Vec<usize>],
    starts: &[usize],
    cost: impl Fn(usize) -> Option<u32>,
) -> Vec<Option<u32>> {
    let mut least = vec![None; next.len()];
    let enter = |node: usize, so_far: u32| Some(Reverse((so_far + cost(node)?, node)));
    let mut queue = BinaryHeap::from_iter(starts.iter().filter_map(|&start| enter(start, 0)));
    while let Some(Reverse((distance, node))) = queue.pop() {
        if least[node].is_none() {
            least[node] = Some(distance);
            queue.extend(next[node].iter().filter_map(|&to| enter(to, distance)));
        }
    }
    least
}

/// The nodes from which two ways that never meet again lead to the two `ends`, which have no
/// successors. All others have a postdominator that both ways would pass.
pub fn deciders(next: &[Vec<usize>], ends: [usize; 2]) -> Vec<usize> {
    let exit = next.len() as u32;
    let edges = (next.iter().zip(0..))
        .flat_map(|(all, from)| all.iter().map(move |&to| (to as u32, from)))
        .chain(ends.map(|end| (exit, end as u32)));
    let exit = NodeIndex::from(exit);
    let tree = dominators::simple_fast(&DiGraph::<(), ()>::from_edges(edges), exit);
    let decides = |node: &usize| {
        !ends.contains(node) && tree.immediate_dominator(NodeIndex::new(*node)) == Some(exit)
    };
    (0..next.len()).filter(decides).collect()
}

/// The loops that hold `node`, the innermost first. Each is a strongly connected component of the
/// one around it, once the head of that is taken out.
pub fn loops_around(next: &[Vec<usize>], node: usize) -> Vec<Loop> {
    let previous = reversed(next);
    let (mut loops, mut allowed) = (Vec::new(), vec![true; next.len()]);
    while loops.len() < MAX_LOOP_DEPTH {
        let reach = |edges: &[Vec<usize>]| {
            distances(edges, &edges[node], |other| allowed[other].then_some(0))
        };
        let (after, before) = (reach(next), reach(&previous));
        let holds = Vec::from_iter((after.iter().zip(before)).map(|(a, b)| a.and(b).is_some()));
        let is_entry = |&at: &usize| at == 0 || previous[at].iter().any(|&from| !holds[from]);
        let Some(head) = (0..next.len()).filter(|&at| holds[at]).find(is_entry) else {
            break;
        };
        allowed.clone_from(&holds);
        allowed[head] = false;
        loops.push(Loop { head, holds });
    }
    loops.reverse();
    loops
}

impl Loop {
    pub fn is_left_by(&self, successors: &[usize]) -> bool {
        successors.iter().any(|&to| !self.holds[to])
    }
}
