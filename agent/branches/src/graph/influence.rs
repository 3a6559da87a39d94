//! Whether a clock or a counter can decide when a loop ends. Names stand in for data flow, and a
//! statement may change all that it names, so this errs towards yes.

use std::collections::BTreeSet;

use super::search::{self, Loop};
use super::{FlowGraph, Node, NodeKind, Operand, names};

/// A larger loop is taken to depend on everything.
const MAX_NODES: usize = 2048;
const MAX_PASSES: usize = 16;
/// Names that many statements share, and that carry no data from one to another.
const NEUTRAL: &str = "auto bool const double float ierr ierror int long rank stderr stdout";

/// The variables that a loop's clocks set. None if they can end it, so that it may run for a set time.
pub fn timers(graph: &FlowGraph, found: &Loop) -> Option<BTreeSet<String>> {
    let reads_clock = |node: &Node| node.call().is_some_and(|it| names::reads_clock(&it.name));
    let (mut clocks, mut affected) = (graph.select(reads_clock), BTreeSet::new());
    clocks.retain(|&node| found.holds[node]);
    // Machine code has no names.
    let is_source = graph.nodes.iter().any(|it| it.statement().is_some());
    let is_untimed =
        clocks.is_empty() || (is_source && !reaches_exit(graph, found, &clocks, &mut affected));
    is_untimed.then_some(affected)
}

pub fn ends_by_counter(graph: &FlowGraph, found: &Loop) -> bool {
    let NodeKind::LoopHead { counters } = &graph.nodes[found.head].kind else {
        return false;
    };
    let mut counters = BTreeSet::from_iter(counters.iter().map(|it| root(it)));
    !counters.is_empty() && reaches_exit(graph, found, &[], &mut counters)
}

/// The variable of which this is a part.
pub fn root(text: &str) -> String {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words
        .find(|it| !it.is_empty())
        .unwrap_or_default()
        .to_lowercase()
}

fn add_names(operands: &[Operand], all: &mut Vec<String>) {
    for operand in operands {
        let name = root(&operand.text);
        let is_neutral =
            name.starts_with("mpi_") || name.contains("comm") && !name.contains("time");
        if !is_neutral && !NEUTRAL.split(' ').any(|it| it == name) {
            all.push(name);
        }
        add_names(&operand.inner, all);
    }
}

/// From these `calls`, or from the variables that are `affected`.
fn reaches_exit(
    graph: &FlowGraph,
    found: &Loop,
    calls: &[usize],
    affected: &mut BTreeSet<String>,
) -> bool {
    let nodes = &graph.nodes;
    let members = Vec::from_iter((0..nodes.len()).filter(|&node| found.holds[node]));
    if members.len() > MAX_NODES {
        return true;
    }
    let lines_of =
        |calls: &[usize]| BTreeSet::from_iter(calls.iter().map(|&it| *nodes[it].lines.start()));
    let printing =
        lines_of(&graph.select(|it| it.call().is_some_and(|it| names::prints(&it.name))));
    let (calling, next) = (lines_of(calls), graph.successors());
    let (mut is_reached, mut is_controlled) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    for _ in 0..MAX_PASSES {
        let mut has_grown = false;
        for &at in &members {
            let (node, mut own) = (&nodes[at], Vec::new());
            let line = node.lines.start();
            let operands = match &node.kind {
                NodeKind::Statement(it) if !printing.contains(line) => &it.operands,
                NodeKind::Test(it) => &it.operands,
                _ => continue,
            };
            add_names(operands, &mut own);
            let is_affected = is_controlled[at]
                || calling.contains(line)
                || own.iter().any(|it| affected.contains(it));
            if !is_affected || std::mem::replace(&mut is_reached[at], true) {
                continue;
            }
            has_grown = true;
            if node.test().is_none() {
                // A condition's calls have a statement of their own, which only reads.
                if !node
                    .next
                    .iter()
                    .any(|&it| nodes[it].test().is_some() && nodes[it].lines == node.lines)
                {
                    affected.extend(own);
                }
            } else if found.is_left_by(&node.next) {
                return true;
            } else {
                let within = |node: usize| (found.holds[node] && node != found.head).then_some(0);
                let ways = node
                    .next
                    .iter()
                    .map(|&to| search::distances(&next, &[to], within));
                let ways = Vec::from_iter(ways);
                for &other in &members {
                    let reached = ways.iter().filter(|it| it[other].is_some()).count();
                    is_controlled[other] |= 0 < reached && reached < ways.len();
                }
            }
        }
        if !has_grown {
            return false;
        }
    }
    true
}
