//! The exceptions that can have kept a rank from a call, and were caught.

use super::{CallSearch, Site};
use crate::code::Code;
use crate::graph::{Exit, Node, search};

/// Paths that leave `usual` and end in a `throw`, after which a rank could go on to `odd`.
pub fn throws_before(code: &Code, usual: &[Site], odd: &[Site]) -> Vec<Vec<Site>> {
    let is_throw = |site: &Site| site.called() == "cxa_throw";
    let (mut throws, mut is_caught_outside) = (CallSearch::new(code, &is_throw), false);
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
            if index != *own && may_throw(node) && is_caught(node) && throws.has_room() {
                let path = [&usual[..depth], &[Site::at(code, place, node)]].concat();
                throws.below(path);
            }
        }
        is_caught_outside = is_caught(&graph.nodes[*own]);
    }
    throws.found
}

fn may_throw(node: &Node) -> bool {
    (node.call()).is_some_and(|call| call.name == "cxa_throw" || call.target.is_some())
}
