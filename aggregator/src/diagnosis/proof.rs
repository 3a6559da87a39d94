//! Reducing the AND/OR wait-for graph: whoever may go on frees those who wait for them, and what
//! is left at the end can never go on.

use std::collections::HashMap;

use whyhang_protocol::{Pid, Rank, RankSet, RankState, SETTLE_TIME, Snapshot, Wait};

use super::from_records::stood_still;
use super::model::{Blocked, Model, Proof, Target, within};

/// Stands for everything that may go on for reasons of its own.
const FREE: usize = 0;

#[derive(Default)]
struct Graph {
    /// How many more of a node's inputs must be freed before it is.
    missing: Vec<usize>,
    dependents: Vec<Vec<usize>>,
}

impl Graph {
    fn node(&mut self) -> usize {
        self.missing.push(1);
        self.dependents.push(Vec::new());
        self.missing.len() - 1
    }

    fn needs_any(&mut self, node: usize, inputs: impl IntoIterator<Item = usize>) {
        inputs
            .into_iter()
            .for_each(|input| self.dependents[input].push(node));
    }

    fn needs_all(&mut self, node: usize, inputs: Vec<usize>) {
        self.missing[node] = inputs.len();
        self.needs_any(node, inputs);
    }

    fn reduce(&mut self) {
        let mut freed = vec![FREE];
        while let Some(node) = freed.pop() {
            for dependent in std::mem::take(&mut self.dependents[node]) {
                if self.missing[dependent] == 1 {
                    freed.push(dependent);
                }
                self.missing[dependent] = self.missing[dependent].saturating_sub(1);
            }
        }
    }
}

/// The ranks that will never communicate again. Those in `MPI_Finalize` are among them.
pub fn stuck(snapshot: &Snapshot, model: &Model, stopped: &RankSet) -> RankSet {
    let mut graph = Graph::default();
    graph.node();
    let ranks: HashMap<_, _> = snapshot
        .states
        .keys()
        .map(|&rank| (rank, graph.node()))
        .collect();
    let groups = model.groups.iter().map(|members| {
        let mut inputs: Vec<_> = within(&snapshot.states, members)
            .map(|(rank, _)| ranks[&rank])
            .collect();
        inputs.extend(((inputs.len() as u64) < members.len()).then_some(FREE));
        let node = graph.node();
        graph.needs_any(node, inputs);
        node
    });
    let groups: Vec<_> = groups.collect();
    let node_of = |target| match target {
        Target::Rank(rank) => ranks.get(&rank).copied().unwrap_or(FREE),
        Target::Group(index) => groups[index],
    };
    for (&rank, state) in &snapshot.states {
        let threads = match stopped.contains(rank) || state.threads.is_empty() {
            true => vec![FREE],
            false => add_threads(&mut graph, (rank, state), model, node_of),
        };
        graph.needs_any(ranks[&rank], threads);
    }
    graph.reduce();
    let stuck = snapshot
        .states
        .keys()
        .filter(|rank| graph.missing[ranks[rank]] > 0);
    stuck.copied().collect()
}

/// Gives the nodes of which any frees the rank.
fn add_threads(
    graph: &mut Graph,
    (rank, state): (Rank, &RankState),
    model: &Model,
    node_of: impl Fn(Target) -> usize + Copy,
) -> Vec<usize> {
    let record = state
        .record
        .as_ref()
        .filter(|record| stood_still(record, SETTLE_TIME));
    if record.is_some() && model.finalizing.contains(rank) {
        return Vec::new();
    }
    let nodes: HashMap<Pid, usize> = state
        .threads
        .iter()
        .map(|thread| (thread.tid, graph.node()))
        .collect();
    let calls = model
        .waiters
        .get(&rank)
        .filter(|_| record.is_some())
        .into_iter()
        .flatten();
    let calls: HashMap<_, _> = calls.filter_map(|call| Some((call.tid?, call))).collect();
    let mut in_mpi = Vec::new();
    for thread in &state.threads {
        let node = nodes[&thread.tid];
        match (&thread.wait, calls.get(&thread.tid)) {
            (Wait::Mpi(_), Some(call)) if !call.polls => {
                add_call(graph, node, call, node_of);
                in_mpi.push(node);
            }
            // Some programs lock twice, and have another thread unlock.
            (Wait::Mutex { owner, .. }, _) if *owner == thread.tid => {
                graph.needs_any(node, nodes.values().copied())
            }
            (Wait::Mutex { owner: other, .. } | Wait::Join(other), _) => {
                graph.needs_any(node, [nodes.get(other).copied().unwrap_or(FREE)]);
            }
            _ => graph.needs_any(node, [FREE]),
        }
    }
    // Below MPI_THREAD_MULTIPLE, no other thread may call MPI while one is inside it.
    let threads_in_mpi = state
        .threads
        .iter()
        .filter(|thread| matches!(thread.wait, Wait::Mpi(_)));
    match record.is_some_and(|record| !record.thread_multiple)
        && in_mpi.len() == 1
        && threads_in_mpi.count() == 1
    {
        true => in_mpi,
        false => nodes.into_values().collect(),
    }
}

fn add_call(graph: &mut Graph, node: usize, call: &Blocked, node_of: impl Fn(Target) -> usize) {
    let firm = call.needs.iter().filter_map(|need| match need.proof {
        Proof::Firm(target) => Some(node_of(target)),
        _ => None,
    });
    let firm: Vec<_> = firm.collect();
    if !call.any && !firm.is_empty() {
        return graph.needs_all(node, firm);
    }
    // Of several needs that are only settled, we know just that one is open, and not which.
    let inputs = call.needs.iter().map(|need| match need.proof {
        Proof::Firm(target) | Proof::Settled(target) => node_of(target),
        Proof::None => FREE,
    });
    graph.needs_any(node, inputs.chain(call.has_loose_end.then_some(FREE)));
}
