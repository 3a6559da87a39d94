//! Ranges of addresses, which can be searched for those that meet another.

use core::ops::{ControlFlow, Range};

use whyhang_recorder_containers::{Slab, hash_words};

/// One for each request.
const MAX_INTERVALS: usize = 1 << 17;

#[derive(Clone, Copy)]
pub struct Node {
    start: i64,
    end: i64,
    /// The largest end in its subtree.
    reach: i64,
    owner: u32,
    priority: u32,
    children: [u32; 2],
}

impl Node {
    fn key(&self) -> (i64, u32) {
        (self.start, self.owner)
    }
}

/// A treap, so its depth grows with the logarithm of its size. Each owner has one range at most.
pub struct Intervals {
    nodes: Slab<Node, MAX_INTERVALS>,
    root: u32,
}

impl Intervals {
    pub const EMPTY: Self = Self {
        nodes: Slab::EMPTY,
        root: 0,
    };

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.root == 0
    }

    #[inline(always)]
    fn node(&self, index: u32) -> Option<Node> {
        (self.nodes.items.get(index as usize).copied()).filter(|_| index != 0)
    }

    fn set_child(&mut self, index: u32, side: usize, child: u32) -> u32 {
        if let Some(mut node) = self.node(index) {
            node.children[side % 2] = child;
            let reaches = node.children.into_iter().filter_map(|it| self.node(it));
            node.reach = reaches.fold(node.end, |reach, child| reach.max(child.reach));
            self.nodes.get(index).into_iter().for_each(|it| *it = node);
        }
        index
    }

    /// The trees of the keys below `key`, and of the others.
    fn split(&mut self, tree: u32, key: (i64, u32)) -> [u32; 2] {
        let Some(node) = self.node(tree) else {
            return [0; 2];
        };
        let side = usize::from(node.key() < key);
        let mut halves = self.split(node.children[side], key);
        halves[1 - side] = self.set_child(tree, side, halves[1 - side]);
        halves
    }

    fn join(&mut self, low: u32, high: u32) -> u32 {
        match (self.node(low), self.node(high)) {
            (Some(left), Some(right)) if left.priority > right.priority => {
                let joined = self.join(left.children[1], high);
                self.set_child(low, 1, joined)
            }
            (Some(_), Some(right)) => {
                let joined = self.join(low, right.children[0]);
                self.set_child(high, 0, joined)
            }
            _ => low | high,
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, range: Range<i64>, owner: u32) -> Option<()> {
        let index = self.nodes.insert(Node {
            start: range.start,
            end: range.end,
            reach: range.end,
            owner,
            priority: (hash_words([owner.into(), range.start as u64]) >> 32) as u32,
            children: [0; 2],
        })?;
        self.root = match self.root {
            0 => index,
            root => {
                let [low, high] = self.split(root, (range.start, owner));
                let low = self.join(low, index);
                self.join(low, high)
            }
        };
        Some(())
    }

    #[inline(always)]
    pub fn remove(&mut self, start: i64, owner: u32) {
        self.root = self.without(self.root, (start, owner));
    }

    fn without(&mut self, tree: u32, key: (i64, u32)) -> u32 {
        match self.node(tree) {
            None => 0,
            Some(node) if node.key() == key => {
                self.nodes.release(tree);
                self.join(node.children[0], node.children[1])
            }
            Some(node) => {
                let side = usize::from(node.key() < key);
                let child = self.without(node.children[side], key);
                self.set_child(tree, side, child)
            }
        }
    }

    /// Visits the owners of the ranges that meet `range`.
    #[inline(always)]
    pub fn search<T>(
        &self,
        range: &Range<i64>,
        visit: &mut impl FnMut(u32) -> ControlFlow<T>,
    ) -> Option<T> {
        self.search_in(self.root, range, visit).break_value()
    }

    fn search_in<T>(
        &self,
        mut tree: u32,
        range: &Range<i64>,
        visit: &mut impl FnMut(u32) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        while let Some(node) = self.node(tree).filter(|node| node.reach > range.start) {
            self.search_in(node.children[0], range, visit)?;
            if node.start >= range.end {
                break;
            } else if node.end > range.start {
                visit(node.owner)?;
            }
            tree = node.children[1];
        }
        ControlFlow::Continue(())
    }
}
