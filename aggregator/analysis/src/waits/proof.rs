//! Reduces the AND/OR wait-for graph. A rank that may continue frees those that wait for it, and
//! the ranks that remain can never continue.

use whyhang_model::{Rank, RankSet, SETTLE_TIME, Wait};

use super::doubts;
use super::graph::{BlockedCall, Need, Proof, WaitGraph, WaitTarget, WokenBy};
use super::records::stood_still;
use super::states::{StateClass, StateClasses};

type Node = u32;

/// Stands for everything that may go on for reasons of its own.
const FREE: Node = 0;

/// The dependents of a node are a list through `edges`, which ends at edge 0.
struct AndOrGraph {
    /// How many more of a node's inputs must be freed before it is.
    missing: Vec<u32>,
    first_edge: Vec<u32>,
    /// A dependent, and the next edge.
    edges: Vec<(Node, u32)>,
}

impl AndOrGraph {
    fn new() -> Self {
        Self {
            missing: vec![0],
            first_edge: vec![0],
            edges: vec![(FREE, 0)],
        }
    }

    /// Gives the first of them.
    fn nodes(&mut self, count: usize) -> Node {
        let first = self.missing.len();
        self.missing.resize(first + count, 1);
        self.first_edge.resize(first + count, 0);
        first as Node
    }

    fn needs_any(&mut self, node: Node, inputs: impl IntoIterator<Item = Node>) {
        for input in inputs {
            let edge = self.edges.len() as u32;
            let next = std::mem::replace(&mut self.first_edge[input as usize], edge);
            self.edges.push((node, next));
        }
    }

    fn needs_all(&mut self, node: Node, inputs: impl Iterator<Item = Node> + Clone) {
        self.missing[node as usize] = inputs.clone().count() as u32;
        self.needs_any(node, inputs);
    }

    fn reduce(&mut self) {
        let mut freed = vec![FREE];
        while let Some(node) = freed.pop() {
            let mut edge = self.first_edge[node as usize];
            while edge != 0 {
                let (dependent, next) = self.edges[edge as usize];
                let missing = &mut self.missing[dependent as usize];
                if *missing == 1 {
                    freed.push(dependent);
                }
                (*missing, edge) = (missing.saturating_sub(1), next);
            }
        }
    }
}

/// What is the same for all ranks of a class.
struct ThreadWaits<'a> {
    woken_by: &'a [WokenBy],
    /// Its waits in MPI count as evidence.
    stood_still: bool,
    may_be_woken: bool,
    /// Below `MPI_THREAD_MULTIPLE`, no other thread may call MPI while this one is inside it.
    sole_caller: Option<u32>,
}

impl<'a> ThreadWaits<'a> {
    fn of(class: &StateClass, waits: &'a WaitGraph) -> Self {
        let threads = &class.state.threads;
        let record = (class.record).filter(|record| stood_still(record, SETTLE_TIME));
        let is_serial = record.is_some_and(|record| !record.thread_multiple);
        let caller = (threads.iter()).position(|thread| matches!(thread.wait, Wait::Mpi(_)));
        Self {
            woken_by: waits.woken_by.get(class.number).map_or(&[], |all| all),
            stood_still: record.is_some(),
            may_be_woken: doubts::may_be_woken(class.state),
            sole_caller: caller
                .map(|at| at as u32)
                .filter(|_| is_serial && class.state.calls().count() == 1),
        }
    }
}

/// The ranks that will never communicate again. Those in `MPI_Finalize` are among them.
pub fn stuck_ranks(states: &StateClasses, waits: &WaitGraph, stopped: &RankSet) -> RankSet {
    let mut graph = AndOrGraph::new();
    let first_rank = graph.nodes(states.ranks.end());
    let first_group = graph.nodes(waits.groups.len());
    let node_of = |target| match target {
        WaitTarget::Rank(rank) => states.of(rank).map_or(FREE, |_| first_rank + rank.0),
        WaitTarget::Group(index) => first_group + index,
    };
    let mut is_needed = vec![false; waits.groups.len()];
    for need in waits.waiters.all_needs() {
        if let Proof::Guaranteed(WaitTarget::Group(index))
        | Proof::Settled(WaitTarget::Group(index)) = need.proof
        {
            is_needed[index as usize] = true;
        }
    }
    for ((members, is_needed), node) in waits.groups.iter().zip(is_needed).zip(first_group..) {
        match is_needed && members.is_subset(&states.ranks) {
            true => graph.needs_any(node, members.iter().map(|rank| first_rank + rank.0)),
            false => graph.needs_any(node, [FREE]),
        }
    }
    let threads: Vec<_> = states
        .all
        .iter()
        .map(|class| ThreadWaits::of(class, waits))
        .collect();
    for (rank, class) in states.each() {
        let (node, threads) = (first_rank + rank.0, &threads[class.number]);
        if stopped.contains(rank) || threads.woken_by.is_empty() || threads.may_be_woken {
            graph.needs_any(node, [FREE]);
        } else if !(threads.stood_still && waits.finalizing.contains(rank)) {
            add_threads(&mut graph, (rank, node), threads, waits, node_of);
        }
    }
    graph.reduce();
    let is_stuck = |rank: &Rank| graph.missing[(first_rank + rank.0) as usize] > 0;
    states.ranks.iter().filter(is_stuck).collect()
}

fn add_threads(
    graph: &mut AndOrGraph,
    (rank, node): (Rank, Node),
    threads: &ThreadWaits,
    waits: &WaitGraph,
    node_of: impl Fn(WaitTarget) -> Node + Copy,
) {
    let calls = waits.waiters.calls_of(rank);
    let mut calls = (calls
        .filter(|(call, _)| threads.stood_still && !call.polls && !call.has_unknown))
    .peekable();
    if let Some(&(call, needs)) = calls.peek()
        && call.thread.is_some()
        && call.thread == threads.sole_caller
    {
        return add_call(graph, node, (call, needs), node_of);
    }
    let first = graph.nodes(threads.woken_by.len());
    for (index, woken_by) in (0..).zip(threads.woken_by) {
        let thread = first + index;
        graph.needs_any(node, [thread]);
        match (
            calls.next_if(|(call, _)| call.thread == Some(index)),
            woken_by,
        ) {
            (Some(call), _) => add_call(graph, thread, call, node_of),
            (None, WokenBy::Itself) => graph.needs_any(thread, [FREE]),
            (None, WokenBy::Thread(other)) => graph.needs_any(thread, [first + other]),
            (None, WokenBy::AnyThread) => graph.needs_any(thread, [node]),
        }
    }
}

fn add_call(
    graph: &mut AndOrGraph,
    node: Node,
    (call, needs): (&BlockedCall, &[Need]),
    node_of: impl Fn(WaitTarget) -> Node,
) {
    let guaranteed = needs.iter().filter_map(|need| match need.proof {
        Proof::Guaranteed(target) => Some(node_of(target)),
        _ => None,
    });
    if !call.any && guaranteed.clone().next().is_some() {
        return graph.needs_all(node, guaranteed);
    }
    // Of several needs that are only settled, we know just that one is open, and not which.
    let inputs = needs.iter().map(|need| match need.proof {
        Proof::Guaranteed(target) | Proof::Settled(target) => node_of(target),
        Proof::None => FREE,
    });
    graph.needs_any(node, inputs.chain(call.has_free_part.then_some(FREE)));
}
