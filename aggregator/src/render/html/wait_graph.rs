//! The wait-for graph, small enough to draw.

use std::cmp::Reverse;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use whyhang_model::{Peer, Rank, RankSet, Snapshot, Tag};

use super::chains::{self, Chain};
use whyhang_analysis::messages::Messages;
use whyhang_analysis::messages::fold::Peers;
use whyhang_analysis::messages::words::Predicate;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::stacks::label::PositionLabel;
use whyhang_analysis::stacks::position::Positions;
use whyhang_analysis::waits::build_graph;
use whyhang_analysis::waits::graph::Need;
use whyhang_analysis::waits::graph::NeedKind;
use whyhang_analysis::waits::graph::WaitGraph;
use whyhang_analysis::waits::graph::WaitTarget;
use whyhang_analysis::wording::english;
use whyhang_diagnosis::findings::{Diagnosis, FindingKind, Verdict};

const MAX_NODES: usize = 8;
/// Of the ranks that are no culprits, so many places are told apart.
const MAX_OTHER_PLACES: usize = 4;

pub struct WaitDiagram {
    /// The culprits first. No rank is in two.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

pub struct Node {
    pub ranks: RankSet,
    pub is_culprit: bool,
    pub place: NodePlace,
    /// What its ranks wait for, if that is known: `a message from the rank above, tag 7`.
    pub need: Option<Predicate>,
    /// Those of its ranks that have that need.
    pub needy: RankSet,
    /// Its ranks wait for each other, but in no cycle.
    pub chain: Option<Chain>,
}

#[derive(Clone, PartialEq)]
pub enum NodePlace {
    At(PositionLabel),
    /// A chain passes to and fro between them.
    Several(Vec<PositionLabel>),
    Unread,
    /// It stands for all that found no room.
    Scattered,
}

pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// Those of the first node that wait for some rank of the second.
    pub ranks: RankSet,
    pub basis: Basis,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// The ranks can never go on.
    Proven,
    /// Queues or records show the wait.
    Seen,
    /// The ranks are in MPI, and nothing shows for whom they wait.
    Guessed,
}

impl WaitDiagram {
    pub fn new(
        snapshot: &Snapshot,
        messages: &Messages,
        diagnosis: &Diagnosis,
        culprits: &RankSet,
    ) -> Self {
        let job = JobThreads::new(snapshot);
        let waits = build_graph(snapshot, &job, messages);
        let mut graph = Self {
            nodes: nodes(snapshot.size, &job.leading, &waits, culprits),
            edges: Vec::new(),
        };
        graph.add_waits(snapshot.size, &waits);
        if graph.join_false_cycles(&waits) {
            graph.add_waits(snapshot.size, &waits);
        }
        graph.replace_false_loops(&waits);
        graph.add_mutex_cycles(diagnosis);
        for edge in &mut graph.edges {
            if edge.ranks.is_subset(&diagnosis.deadlocked) {
                edge.basis = Basis::Proven;
            }
        }
        graph.add_guesses(diagnosis, &job.in_mpi);
        graph
    }

    fn add_waits(&mut self, size: u32, waits: &WaitGraph) {
        self.edges.clear();
        let mut node_of = vec![u8::MAX; size as usize];
        for (node, index) in self.nodes.iter().zip(0..) {
            for rank in node.ranks.iter() {
                node_of[rank.index()] = index;
            }
        }
        // For each group that is waited for, a bit for each node that has some of it.
        let mut groups = vec![None; waits.groups.len()];
        let bit = |rank: Rank| {
            let node = node_of.get(rank.index());
            node.and_then(|&node| 1u32.checked_shl(node.into()))
                .unwrap_or(0)
        };
        for (from, node) in self.nodes.iter_mut().enumerate() {
            let mut waiting = vec![RankSet::default(); MAX_NODES];
            let mut common = None::<CommonNeed>;
            for (rank, _, need) in waits.waiters.needs_of(&node.ranks) {
                let targets = match need.on {
                    WaitTarget::Rank(other) => bit(other),
                    WaitTarget::Group(index) => {
                        let members = &waits.groups[index as usize];
                        let all = *groups[index as usize]
                            .get_or_insert_with(|| members.iter().map(bit).fold(0, |a, b| a | b));
                        // A wildcard names its own rank too, which cannot serve it.
                        match node.ranks.len() == 1 && members.len() > 1 {
                            true => all & !bit(rank),
                            false => all,
                        }
                    }
                };
                for to in (0..MAX_NODES).filter(|to| targets >> to & 1 != 0) {
                    waiting[to].insert(rank);
                }
                let own = CommonNeed::new(size, rank, need);
                common = Some(common.map_or(own, |common| common.and(own)));
            }
            node.need = common.map(|common| common.words(waits));
            node.needy = RankSet::union_of(&waiting);
            let edges = waiting.into_iter().enumerate();
            let edges = edges.filter(|(_, ranks)| !ranks.is_empty());
            self.edges.extend(edges.map(|(to, ranks)| Edge {
                from,
                to,
                ranks,
                basis: Basis::Seen,
            }));
        }
    }

    /// Arrows would run in a circle through boxes whose ranks form no cycle, as when the ranks of a
    /// chain stand at two lines in turn. Such boxes become one. Says whether there were any.
    fn join_false_cycles(&mut self, waits: &WaitGraph) -> bool {
        let nodes = &mut self.nodes;
        let edges = self.edges.iter().map(|edge| (edge.from, edge.to));
        let alike = edges.filter(|&(from, to)| nodes[from].is_culprit == nodes[to].is_culprit);
        let circles = kosaraju_scc(&DiGraph::<(), (), usize>::from_edges(alike));
        for circle in circles.into_iter().filter(|circle| circle.len() > 1) {
            let mut members = Vec::from_iter(circle.iter().map(|member| member.index()));
            members.sort();
            let ranks = RankSet::union_of(members.iter().map(|&member| &nodes[member].ranks));
            if chains::longest(waits, &ranks).is_none() {
                continue;
            }
            let labels = members.iter().map(|&member| match &nodes[member].place {
                NodePlace::At(label) => Some(label.clone()),
                _ => None,
            });
            let place = Option::from_iter(labels).map_or(NodePlace::Scattered, NodePlace::Several);
            (members.iter()).for_each(|&member| nodes[member].ranks = RankSet::default());
            (nodes[members[0]].ranks, nodes[members[0]].place) = (ranks, place);
        }
        let before = nodes.len();
        nodes.retain(|node| !node.ranks.is_empty());
        nodes.len() < before
    }

    /// Only a cycle is drawn as an arrow from a box to itself.
    fn replace_false_loops(&mut self, waits: &WaitGraph) {
        self.edges.retain(|edge| {
            let node = &mut self.nodes[edge.from];
            if edge.from == edge.to {
                node.chain = chains::longest(waits, &node.ranks);
            }
            edge.from != edge.to || node.chain.is_none()
        });
    }

    fn add_mutex_cycles(&mut self, diagnosis: &Diagnosis) {
        let cycles = diagnosis.findings.iter();
        let cycles = cycles.filter(|finding| finding.kind == FindingKind::MutexCycle);
        let locked = RankSet::union_of(cycles.map(|finding| &finding.culprits));
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let ranks = &node.ranks & &locked;
            if !ranks.is_empty() && node.need.is_none() {
                node.need = Some(plain("a lock held in this rank".to_owned()));
                self.edges.push(Edge {
                    from: index,
                    to: index,
                    ranks,
                    basis: Basis::Seen,
                });
            }
        }
    }

    /// Without queues or records, there is only what the first finding says.
    fn add_guesses(&mut self, diagnosis: &Diagnosis, in_mpi: &RankSet) {
        let finding = diagnosis.findings.first();
        let Some(finding) = finding.filter(|_| diagnosis.verdict != Verdict::Running) else {
            return;
        };
        let behind = &finding.waiting & in_mpi;
        let nodes = || self.nodes.iter().enumerate();
        for (from, node) in nodes().filter(|(_, node)| node.need.is_none() && !node.is_culprit) {
            let ranks = &node.ranks & &behind;
            let blamed = nodes().filter(|(_, node)| !node.ranks.is_disjoint(&finding.culprits));
            for (to, _) in blamed.filter(|_| !ranks.is_empty()) {
                self.edges.push(Edge {
                    from,
                    to,
                    ranks: ranks.clone(),
                    basis: Basis::Guessed,
                });
            }
        }
    }
}

fn nodes(size: u32, leading: &Positions, waits: &WaitGraph, culprits: &RankSet) -> Vec<Node> {
    let all = RankSet::from(0..size);
    let unread = (NodePlace::Unread, &all - &leading.ranks_where(|_| true));
    let positions = PositionLabel::groups(leading).into_iter();
    let positions = positions.map(|(position, ranks)| (NodePlace::At(position), &ranks & &all));
    let (mut blamed, mut others) = (Vec::new(), Vec::new());
    for (place, ranks) in positions.chain([unread]) {
        blamed.push((place.clone(), &ranks & culprits));
        others.push((place, &ranks - culprits));
    }
    blamed.retain(|(_, ranks)| !ranks.is_empty());
    others.retain(|(_, ranks)| !ranks.is_empty());
    join_smallest(
        &mut blamed,
        MAX_NODES - others.len().min(MAX_OTHER_PLACES - 1),
    );

    // A short cycle or chain is drawn rank by rank.
    let mut paired = RankSet::default();
    for (rank, _, need) in waits.waiters.needs_of(&waits.waiters.ranks) {
        // Those who only wait for a culprit stay together.
        if let WaitTarget::Rank(other) = need.on
            && (culprits.contains(rank) || !culprits.contains(other))
        {
            paired.insert(rank);
        }
    }
    single_out(&mut blamed, &paired, MAX_NODES - others.len().min(1));
    join_smallest(&mut others, MAX_OTHER_PLACES.min(MAX_NODES - blamed.len()));
    single_out(&mut others, &paired, MAX_NODES - blamed.len());

    let parts = [(blamed, true), (others, false)].into_iter();
    let nodes = parts.flat_map(|(parts, is_culprit)| {
        parts.into_iter().map(move |(place, ranks)| Node {
            ranks,
            is_culprit,
            place,
            need: None,
            needy: RankSet::default(),
            chain: None,
        })
    });
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by_key(|node| (Reverse(node.is_culprit), node.ranks.first()));
    nodes
}

type Part = (NodePlace, RankSet);

/// Joins the last parts, which are the smallest.
fn join_smallest(parts: &mut Vec<Part>, room: usize) {
    if parts.len() > room {
        let rest = parts.split_off(room.saturating_sub(1));
        let ranks = RankSet::union_of(rest.iter().map(|(_, ranks)| ranks));
        parts.push((NodePlace::Scattered, ranks));
    }
}

/// Gives each of `wanted` a part of its own, if there is room for all.
fn single_out(parts: &mut Vec<Part>, wanted: &RankSet, room: usize) {
    let mut split = Vec::new();
    for (place, ranks) in parts.iter() {
        let singles = match place {
            NodePlace::Scattered => RankSet::default(),
            _ => ranks & wanted,
        };
        let rest = Some(ranks - &singles).filter(|rest| !rest.is_empty());
        let sets = singles.iter().map(RankSet::from).take(room + 1).chain(rest);
        split.extend(sets.map(|ranks| (place.clone(), ranks)));
    }
    if split.len() <= room {
        *parts = split;
    }
}

/// What all needs of a node's ranks agree on.
#[derive(Clone, Copy)]
struct CommonNeed {
    verb: Option<&'static str>,
    peer: Option<Peer>,
    /// Round the ends of the job.
    offset: Option<i64>,
    tag: Option<Tag>,
    collective: Option<usize>,
}

impl CommonNeed {
    fn new(size: u32, rank: Rank, need: &Need) -> Self {
        let (verb, peer, tag, collective) = match need.kind {
            NeedKind::Receive { from, tag, .. } => {
                (Some("a message from"), Some(from), Some(tag), None)
            }
            NeedKind::Send { to, tag, .. } => (Some("a receive by"), Some(to), Some(tag), None),
            NeedKind::Partition { .. } => {
                let peer = match need.on {
                    WaitTarget::Rank(peer) => Some(Peer::Rank(peer)),
                    WaitTarget::Group(_) => None,
                };
                (Some("a partitioned request of"), peer, None, None)
            }
            NeedKind::Lock { target } => (Some("a lock on"), Some(target), None, None),
            NeedKind::Collective { collective } => (None, None, None, Some(collective)),
        };
        let tag = tag.filter(|&tag| tag != Tag::Any || !need.is_vague);
        let (size, half) = (i64::from(size), i64::from(size / 2));
        let offset = match peer {
            Some(Peer::Rank(peer)) => {
                Some(half - (half + i64::from(rank.0) - i64::from(peer.0)).rem_euclid(size))
            }
            _ => None,
        };
        Self {
            verb,
            peer,
            offset,
            tag,
            collective,
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            verb: self.verb.filter(|_| self.verb == other.verb),
            peer: self.peer.filter(|_| self.peer == other.peer),
            offset: self.offset.filter(|_| self.offset == other.offset),
            tag: self.tag.filter(|_| self.tag == other.tag),
            collective: self
                .collective
                .filter(|_| self.collective == other.collective),
        }
    }

    fn words(self, waits: &WaitGraph) -> Predicate {
        if let Some(collective) = self.collective {
            let name = waits.name(waits.collectives[collective].object);
            return plain(format!("the rest of {name}"));
        }
        let Some(verb) = self.verb else {
            return plain("other ranks".to_owned());
        };
        let (peer, offset) = match (self.peer, self.offset) {
            (Some(peer), _) => (english::peer(peer), None),
            (None, Some(offset)) => (String::new(), Some(Peers::Offset(offset))),
            (None, None) => ("several ranks".to_owned(), None),
        };
        let tag = self.tag.map(english::tag);
        Predicate::new(format!("{verb} {peer}"), offset.as_ref(), tag.as_slice())
    }
}

fn plain(words: String) -> Predicate {
    Predicate::new(words, None, &[])
}
