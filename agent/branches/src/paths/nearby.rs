//! Calls that a path's functions make, themselves or through the functions that they call.

use super::Site;
use crate::code::Code;

/// How deep below a path's functions a call is looked for, and in how many calls.
const MAX_DEPTH: usize = 2;
const MAX_CALLS: usize = 4096;
const MAX_FOUND: usize = 8;

pub struct CallSearch<'a> {
    code: &'a Code,
    is_wanted: &'a dyn Fn(&Site) -> bool,
    budget: usize,
    /// The paths to the wanted calls.
    pub found: Vec<Vec<Site>>,
}

impl<'a> CallSearch<'a> {
    pub fn new(code: &'a Code, is_wanted: &'a dyn Fn(&Site) -> bool) -> Self {
        Self {
            code,
            is_wanted,
            budget: MAX_CALLS,
            found: Vec::new(),
        }
    }

    /// Looks at the last call of `path`, and below it.
    pub fn below(&mut self, mut path: Vec<Site>) {
        self.descend(&mut path, MAX_DEPTH);
    }

    /// Looks at the other calls of a path's functions, the innermost first.
    pub fn beside(&mut self, path: &[Site]) {
        for (depth, site) in path.iter().enumerate().rev() {
            let Some(((graph, own), place)) = site.machine.as_ref().zip(site.place.as_ref()) else {
                continue;
            };
            for node in graph.select(|it| it.call().is_some()) {
                if node != *own && self.has_room() {
                    let other = Site::at(self.code, place, &graph.nodes[node]);
                    self.below([&path[..depth], &[other]].concat());
                }
            }
        }
    }

    pub fn has_room(&self) -> bool {
        self.budget > 0 && self.found.len() < MAX_FOUND
    }

    fn descend(&mut self, path: &mut Vec<Site>, depth: usize) -> Option<()> {
        self.has_room().then(|| self.budget -= 1)?;
        let last = path.last()?;
        if (self.is_wanted)(last) {
            let addresses = |path: &[Site]| Vec::from_iter(path.iter().map(|it| it.address));
            if self.found.iter().all(|it| addresses(it) != addresses(path)) {
                self.found.push(path.clone());
            }
            return Some(());
        }
        let (start, graph) = (depth > 0).then(|| last.callee(self.code))??;
        for node in graph.nodes.iter().filter(|it| it.call().is_some()) {
            self.has_room().then_some(())?;
            path.push(Site::at(self.code, &start, node));
            self.descend(path, depth - 1);
            path.pop();
        }
        Some(())
    }
}
