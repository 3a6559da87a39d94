//! The exceptions that can have kept a rank from a call, and were caught.

use super::Site;
use crate::code::Code;
use crate::graph::{Exit, Node, search};

/// How deep below a path's functions a `throw` is looked for, and in how many calls.
const MAX_DEPTH: usize = 2;
const MAX_CALLS: usize = 256;
const MAX_THROWS: usize = 8;

/// Paths that leave `usual` and end in a `throw`, after which a rank could go on to `odd`.
pub fn throws_before(code: &Code, usual: &[Site], odd: &[Site]) -> Vec<Vec<Site>> {
    let (mut found, mut budget, mut is_caught_outside) = (Vec::new(), MAX_CALLS, false);
    for (depth, site) in usual.iter().enumerate() {
        let Some(((graph, own), place)) = site.machine.as_ref().zip(site.place.as_ref()) else {
            continue;
        };
        // A handler that only runs destructors leads to neither.
        let mut goals = graph.select(|node| node.exit == Some(Exit::Return));
        let odd_call = odd.get(depth).and_then(|it| it.machine.as_ref());
        goals.extend(
            odd_call
                .filter(|it| std::sync::Arc::ptr_eq(&it.0, graph))
                .map(|it| it.1),
        );
        let goes_on =
            search::distances(&search::reversed(&graph.successors()), &goals, |_| Some(0));
        let is_caught =
            |node: &Node| is_caught_outside || node.handler.is_some_and(|it| goes_on[it].is_some());
        for (index, node) in graph.nodes.iter().enumerate() {
            if index != *own && may_throw(node) && is_caught(node) && budget > 0 {
                let path = [&usual[..depth], &[Site::at(code, place, node)]].concat();
                add_throws(code, path, MAX_DEPTH, &mut budget, &mut found);
            }
        }
        is_caught_outside = is_caught(&graph.nodes[*own]);
    }
    found.truncate(MAX_THROWS);
    found
}

fn may_throw(node: &Node) -> bool {
    (node.call()).is_some_and(|call| call.name == "cxa_throw" || call.target.is_some())
}

fn add_throws(
    code: &Code,
    path: Vec<Site>,
    depth: usize,
    budget: &mut usize,
    found: &mut Vec<Vec<Site>>,
) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    let last = path.last()?;
    if last.call()?.name == "cxa_throw" {
        found.push(path);
        return Some(());
    }
    let (start, graph) = last.callee(code).filter(|_| depth > 0)?;
    for node in graph
        .nodes
        .iter()
        .filter(|node| may_throw(node))
        .take(*budget)
    {
        let path = [&path[..], &[Site::at(code, &start, node)]].concat();
        add_throws(code, path, depth - 1, budget, found);
    }
    Some(())
}
