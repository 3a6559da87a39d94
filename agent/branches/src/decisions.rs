//! From a divergence to its branches, and to the variables that are worth reading.

use std::collections::BTreeSet;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::{
    Branch, BranchKind, CallPath, Divergence, MAX_IN_LOOP, MAX_LOOP_COUNTERS, MAX_OPERANDS,
    Reading, SourceLine, Variable, VariableRole,
};

use crate::candidates::Candidate;
use crate::code::Code;
use crate::graph::search::{self, Loop};
use crate::graph::{FlowGraph, Node, NodeKind, Operand, Test, influence};
use crate::guards;
use crate::paths::{self, Site};
use crate::supergraph::{Activation, Supergraph};
use crate::values::{Probe, Scope, ThreadView};

const MAX_BRANCHES: usize = 4;
const MAX_COUNTERS_OF_LOOP: usize = 3;
/// The statements of a loop that are searched for its variables, and the exits that are looked at.
const MAX_LOOP_NODES: usize = 256;
const MAX_LOOP_CALLS: usize = 32;

/// What the code alone says of a divergence. It is the same for all ranks of one program.
#[derive(Default)]
pub struct Answer {
    /// The likeliest first.
    pub branches: Vec<Branch>,
    probes: Vec<Probe>,
}

impl Code {
    /// `space` is that of any rank which runs the code of the paths.
    pub fn answer(&self, space: &AddressSpace, divergence: &Divergence) -> Answer {
        let sites = |path| paths::sites(self, space, path);
        let counters = |path| self.loop_counters(space, path);
        let mut answer = Answer::default();
        match divergence {
            Divergence::Paths {
                last_common,
                odd,
                usual,
            } => {
                let paths = Vec::from_iter([odd, usual].into_iter().chain(last_common).map(sites));
                let candidates = guards::with_guards(self, space, &paths);
                let [mut own, mut others] = [odd, usual].map(counters);
                // Ranks that a condition has kept from a loop have never set its counter.
                if candidates
                    .first()
                    .is_some_and(|it| it.branch.kind == BranchKind::Condition)
                {
                    own.retain(|it| others.iter().any(|other| other.variable == it.variable));
                    others.clear();
                }
                answer.probes.extend(own.into_iter().chain(others));
                answer.add_branches(space, candidates);
            }
            Divergence::Loop { calls } => {
                let calls = calls.iter().take(MAX_LOOP_CALLS);
                answer.probes.extend(calls.clone().flat_map(counters));
                let mut paths = Vec::from_iter(calls.map(sites));
                if !self.add_loop(&mut answer, space, &paths) {
                    // The path of a send or a receive may have only its innermost frame.
                    paths.retain(|path| path.len() > 1);
                    self.add_loop(&mut answer, space, &paths);
                }
            }
        }
        let mut seen = BTreeSet::new();
        (answer.probes).retain(|probe| seen.insert(probe.variable.clone()));
        answer
    }

    /// Those of the loops around a path's calls, the innermost first. Each has the line of the head
    /// of its loop. Without the source, none are known.
    pub fn loop_counters(&self, space: &AddressSpace, path: &CallPath) -> Vec<Probe> {
        let hops = paths::source_hops(self, &paths::sites(self, space, path));
        let mut probes = Vec::new();
        for hop in hops.iter().rev() {
            let (Some(function), Some(graph), Some(&node)) =
                (&hop.function, &hop.graph, hop.nodes.first())
            else {
                continue;
            };
            for found in search::loops_around(&graph.successors(), node) {
                let head = &graph.nodes[found.head];
                if let NodeKind::LoopHead { counters } = &head.kind
                    && let Some(line) = &function.line(*head.lines.start())
                {
                    let scope = Scope {
                        space,
                        function,
                        line,
                    };
                    let probe = |name: &String| scope.probe(name, VariableRole::LoopCounter);
                    probes.extend(counters.iter().take(MAX_COUNTERS_OF_LOOP).filter_map(probe));
                }
            }
        }
        probes.truncate(MAX_LOOP_COUNTERS);
        probes
    }

    /// Adds the innermost loop around all `paths` that need not end by itself, if there is one.
    /// Says whether any loop holds them all.
    fn add_loop(&self, answer: &mut Answer, space: &AddressSpace, paths: &[Vec<Site>]) -> bool {
        let from_source = Vec::from_iter(paths.iter().map(|it| paths::source_hops(self, it)));
        let from_machine =
            Vec::from_iter(paths.iter().map(|it| paths::machine_hops(self, it, false)));
        let mut graphs = [from_source, from_machine].map(|hops| Supergraph::new(&hops));
        if graphs[0].as_ref().is_some_and(|it| it.has_lost_calls) {
            graphs.reverse();
        }
        let levels = graphs.iter().flatten().flat_map(|graph| {
            let all = &graph.activations;
            (0..all.len()).rev().map(|at| (&all[at], &all[at + 1..]))
        });
        let mut has_loop = false;
        for (activation, callees) in levels {
            let Some(calls) = activation.calls.iter().copied().collect::<Option<Vec<_>>>() else {
                continue;
            };
            let loops = search::loops_around(&activation.graph.successors(), calls[0]);
            for found in loops
                .iter()
                .filter(|it| calls.iter().all(|&at| it.holds[at]))
            {
                let exit = |node| Candidate::at(self, activation, node, BranchKind::LoopExit);
                let exits = exits_of(&activation.graph, found).into_iter();
                let exits = Vec::from_iter(exits.filter_map(exit));
                let is_counted = matches!(&exits[..], [only] if only.has_constant_bounds(space));
                if !is_counted && let Some(timers) = influence::timers(&activation.graph, found) {
                    answer.add_branches(space, exits);
                    // Its conditions will change, though their own variables do not count.
                    if influence::ends_by_counter(&activation.graph, found) {
                        answer
                            .probes
                            .retain(|it| it.variable.role != VariableRole::Condition);
                    }
                    answer.add_loop_variables(space, activation, found, callees);
                    // They advance, and differ among ranks, however stuck the loop is.
                    answer.probes.retain(|Probe { variable, .. }| {
                        variable.role != VariableRole::InLoop
                            || !timers.contains(&influence::root(&variable.name))
                    });
                    return true;
                }
                has_loop = true;
            }
        }
        has_loop
    }
}

/// The nodes that leave a loop, other than to end the program by force.
fn exits_of(graph: &FlowGraph, found: &Loop) -> Vec<usize> {
    let goes_on = graph.select(|node| {
        node.exit.is_some() || node.call().is_some_and(|it| it.name == "mpi_finalize")
    });
    let previous = search::reversed(&graph.successors());
    let survives = search::distances(&previous, &goes_on, |_| Some(0));
    let is_exit = |&node: &usize| {
        let mut next = graph.nodes[node].next.iter();
        found.holds[node] && next.any(|&to| !found.holds[to] && survives[to].is_some())
    };
    Vec::from_iter((0..graph.nodes.len()).filter(is_exit).take(MAX_LOOP_NODES))
}

/// What tells best whether ranks would still go different ways at `test`. Counters do not: they
/// have moved on, and differ whichever branch was taken.
fn condition_of(test: &Test, scope: &Scope, counters: &[Variable]) -> Option<Probe> {
    let probe = |text: &str| scope.probe(text, VariableRole::Condition);
    if let Some(bounds) = &test.bounds {
        let mut variable = bounds.iter().filter(|it| !scope.is_constant(it));
        let only = variable.next().filter(|_| variable.next().is_none())?;
        return probe(&only.text);
    }
    let is_counter = |operand: &Operand| {
        let function = &scope.function.frame.function;
        (counters.iter()).any(|it| it.name == operand.text && it.function == *function)
    };
    let condition = (test.condition.as_ref()).filter(|_| !test.operands.iter().any(is_counter))?;
    let mut probe = probe(condition)?;
    probe.is_truth = !test.is_selector;
    Some(probe)
}

impl Answer {
    fn add_branches(&mut self, space: &AddressSpace, mut candidates: Vec<Candidate>) {
        let counters = Vec::from_iter(self.probes.iter().map(|it| it.variable.clone()));
        let mut seen = BTreeSet::new();
        candidates.retain(|it| seen.insert(it.branch.line.clone()));
        for candidate in candidates.into_iter().take(MAX_BRANCHES) {
            let (scope, mut probes) = (candidate.scope(space), Vec::new());
            let operands = candidate.operands();
            scope.add_probes(&mut probes, operands, VariableRole::Operand, MAX_OPERANDS);
            probes.extend(
                (candidate.test.iter()).filter_map(|it| condition_of(it, &scope, &counters)),
            );
            self.probes.extend(probes);
            self.branches.push(candidate.branch);
        }
    }

    fn add_loop_variables(
        &mut self,
        space: &AddressSpace,
        activation: &Activation,
        found: &Loop,
        callees: &[Activation],
    ) {
        // What the calls are given matters most, in the functions that the loop calls too.
        let mut statements = Vec::new();
        for it in callees.iter().chain([activation]).rev() {
            let nodes = &it.graph.nodes;
            let is_call = |node: &&Node| {
                (it.calls.iter().flatten()).any(|&call| nodes[call].lines == node.lines)
            };
            statements.extend(
                nodes
                    .iter()
                    .filter(is_call)
                    .map(|node| (&it.function, node)),
            );
        }
        let (function, nodes) = (&activation.function, &activation.graph.nodes);
        let members = nodes.iter().zip(&found.holds).filter(|(_, holds)| **holds);
        statements.extend(members.map(|(node, _)| (function, node)));
        let (mut probes, head) = (Vec::new(), function.line(*nodes[found.head].lines.start()));
        // A rank that is inside a reduction has only a part of the result.
        let results = statements.iter().filter_map(|(_, node)| node.statement());
        let results = BTreeSet::from_iter(results.filter_map(|it| it.reduced_into.as_ref()));
        for (function, node) in statements.into_iter().take(MAX_LOOP_NODES) {
            let operands =
                (node.statement().map(|it| &it.operands)).or(node.test().map(|it| &it.operands));
            if let Some((operands, line)) = operands.zip(function.line(*node.lines.end()).as_ref())
            {
                let scope = Scope {
                    space,
                    function,
                    line,
                };
                scope.add_probes(&mut probes, operands, VariableRole::InLoop, MAX_IN_LOOP);
            }
        }
        let is_result = |name: &str| {
            results
                .iter()
                .any(|it| name.split(['[', '(']).next() == Some(it) || name == *it)
        };
        probes.retain(|probe| !is_result(&probe.variable.name));
        for (probe, head) in probes.iter_mut().zip(head.iter().cycle()) {
            probe.variable.line = head.clone();
        }
        self.probes.extend(probes);
    }

    /// The lines of the branches and of the variables.
    pub fn lines(&self) -> BTreeSet<&SourceLine> {
        let of_variables = self.probes.iter().map(|probe| &probe.variable.line);
        BTreeSet::from_iter(self.branches.iter().map(|it| &it.line).chain(of_variables))
    }

    pub fn values(&self, thread: &ThreadView) -> Vec<(Variable, Reading)> {
        let read = |probe: &Probe| Some((probe.variable.clone(), probe.read(thread)?));
        self.probes.iter().filter_map(read).collect()
    }
}
