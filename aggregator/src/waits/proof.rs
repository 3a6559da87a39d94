//! Reducing the AND/OR wait-for graph: whoever may go on frees those who wait for them, and what
//! is left at the end can never go on.

use foldhash::HashMap;
use whyhang_model::{Rank, RankSet, SETTLE_TIME, Wait};

use super::doubts;
use super::graph::Blocked;
use super::graph::Model;
use super::graph::Need;
use super::graph::Proof;
use super::graph::Target;
use super::records::stood_still;
use super::states::{Behaviour, States};

type Node = u32;

/// Stands for everything that may go on for reasons of its own.
const FREE: Node = 0;

/// The dependents of a node are a list through `edges`, which ends at edge 0.
struct Graph {
    /// How many more of a node's inputs must be freed before it is.
    missing: Vec<u32>,
    first_edge: Vec<u32>,
    /// A dependent, and the next edge.
    edges: Vec<(Node, u32)>,
}

impl Graph {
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

/// What frees a thread that is not blocked in MPI.
#[derive(Clone, Copy)]
enum Release {
    Itself,
    Thread(u32),
    AnyThread,
}

/// What is the same for all ranks of a behaviour.
struct Threads {
    releases: Vec<Release>,
    /// Its waits in MPI count as evidence.
    stood_still: bool,
    may_be_woken: bool,
    /// Below `MPI_THREAD_MULTIPLE`, no other thread may call MPI while this one is inside it.
    sole_caller: Option<u32>,
}

impl Threads {
    fn of(behaviour: &Behaviour) -> Self {
        let threads = &behaviour.state.threads;
        let numbers: HashMap<_, _> = threads.iter().map(|thread| thread.tid).zip(0..).collect();
        let releases = threads.iter().map(|thread| match thread.wait {
            // Some programs lock twice, and have another thread unlock.
            Wait::Mutex { owner, .. } if owner == thread.tid => Release::AnyThread,
            Wait::Team => Release::AnyThread,
            Wait::Mutex { owner: other, .. } | Wait::Join(other) | Wait::Gil(other) => {
                (numbers.get(&other)).map_or(Release::Itself, |&at| Release::Thread(at))
            }
            _ => Release::Itself,
        });
        let record = (behaviour.record).filter(|record| stood_still(record, SETTLE_TIME));
        let is_serial = record.is_some_and(|record| !record.thread_multiple);
        let caller = (threads.iter()).position(|thread| matches!(thread.wait, Wait::Mpi(_)));
        Self {
            releases: releases.collect(),
            stood_still: record.is_some(),
            may_be_woken: doubts::may_be_woken(behaviour.state),
            sole_caller: caller
                .map(|at| at as u32)
                .filter(|_| is_serial && behaviour.state.calls().count() == 1),
        }
    }
}

/// The ranks that will never communicate again. Those in `MPI_Finalize` are among them.
pub fn stuck(states: &States, model: &Model, stopped: &RankSet) -> RankSet {
    let mut graph = Graph::new();
    let first_rank = graph.nodes(states.ranks.end());
    let first_group = graph.nodes(model.groups.len());
    let node_of = |target| match target {
        Target::Rank(rank) => states.of(rank).map_or(FREE, |_| first_rank + rank.0),
        Target::Group(index) => first_group + index,
    };
    let mut is_needed = vec![false; model.groups.len()];
    for need in model.waiters.all_needs() {
        if let Proof::Firm(Target::Group(index)) | Proof::Settled(Target::Group(index)) = need.proof
        {
            is_needed[index as usize] = true;
        }
    }
    for ((members, is_needed), node) in model.groups.iter().zip(is_needed).zip(first_group..) {
        match is_needed && members.is_subset(&states.ranks) {
            true => graph.needs_any(node, members.iter().map(|rank| first_rank + rank.0)),
            false => graph.needs_any(node, [FREE]),
        }
    }
    let threads: Vec<_> = states.all.iter().map(Threads::of).collect();
    for (rank, behaviour) in states.each() {
        let (node, threads) = (first_rank + rank.0, &threads[behaviour.number]);
        if stopped.contains(rank) || threads.releases.is_empty() || threads.may_be_woken {
            graph.needs_any(node, [FREE]);
        } else if !(threads.stood_still && model.finalizing.contains(rank)) {
            add_threads(&mut graph, (rank, node), threads, model, node_of);
        }
    }
    graph.reduce();
    let is_stuck = |rank: &Rank| graph.missing[(first_rank + rank.0) as usize] > 0;
    states.ranks.iter().filter(is_stuck).collect()
}

fn add_threads(
    graph: &mut Graph,
    (rank, node): (Rank, Node),
    threads: &Threads,
    model: &Model,
    node_of: impl Fn(Target) -> Node + Copy,
) {
    let calls = model.waiters.calls_of(rank);
    let mut calls = (calls
        .filter(|(call, _)| threads.stood_still && !call.polls && !call.has_unknown))
    .peekable();
    if let Some(&(call, needs)) = calls.peek()
        && call.thread.is_some()
        && call.thread == threads.sole_caller
    {
        return add_call(graph, node, (call, needs), node_of);
    }
    let first = graph.nodes(threads.releases.len());
    for (index, release) in (0..).zip(&threads.releases) {
        let thread = first + index;
        graph.needs_any(node, [thread]);
        match (
            calls.next_if(|(call, _)| call.thread == Some(index)),
            release,
        ) {
            (Some(call), _) => add_call(graph, thread, call, node_of),
            (None, Release::Itself) => graph.needs_any(thread, [FREE]),
            (None, Release::Thread(other)) => graph.needs_any(thread, [first + other]),
            (None, Release::AnyThread) => graph.needs_any(thread, [node]),
        }
    }
}

fn add_call(
    graph: &mut Graph,
    node: Node,
    (call, needs): (&Blocked, &[Need]),
    node_of: impl Fn(Target) -> Node,
) {
    let firm = needs.iter().filter_map(|need| match need.proof {
        Proof::Firm(target) => Some(node_of(target)),
        _ => None,
    });
    if !call.any && firm.clone().next().is_some() {
        return graph.needs_all(node, firm);
    }
    // Of several needs that are only settled, we know just that one is open, and not which.
    let inputs = needs.iter().map(|need| match need.proof {
        Proof::Firm(target) | Proof::Settled(target) => node_of(target),
        Proof::None => FREE,
    });
    graph.needs_any(node, inputs.chain(call.has_loose_end.then_some(FREE)));
}
