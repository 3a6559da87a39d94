//! The distinct call paths, as a tree whose roots are the outermost frames.

use whyhang_recorder_abi::layout::{PATH_SITE, PathNode};
use whyhang_recorder_containers::{Interner, hash_words};

use super::header::publish_paths;
use crate::sys;

const MAX_NODES: usize = 1 << 15;
/// Are kept for paths of one frame, so that calls still have a place when the table is full.
const SPARE_NODES: usize = 2048;

/// The index of a path's innermost node.
#[derive(Clone, Copy, PartialEq)]
pub struct PathId(pub u16);

impl PathId {
    pub const EMPTY: Self = Self(0);
}

pub struct PathTable(Interner<PathNode, MAX_NODES>);

impl PathTable {
    pub const EMPTY: Self = Self(Interner::EMPTY);

    #[inline(always)]
    fn node(&self, path: PathId) -> Option<&PathNode> {
        (self.0.items.get(usize::from(path.0))).filter(|_| path != PathId::EMPTY)
    }

    /// Zero for the empty path.
    #[inline(always)]
    pub fn site(&self, path: PathId) -> u64 {
        (self.node(path)).map_or(0, |node| PATH_SITE | &raw const *node as u64)
    }

    #[inline(always)]
    pub fn digest(&self, path: PathId) -> u64 {
        self.node(path).map_or(0, |node| node.digest)
    }

    /// Of the path without its innermost frame.
    pub fn callers_digest(&self, path: PathId) -> u64 {
        (self.node(path)).map_or(0, |node| self.digest(self.id(node.callers)))
    }

    /// Its return addresses and then its Python lines, innermost first.
    pub fn frames(&self, path: PathId) -> impl Iterator<Item = u64> {
        let chain = |path| {
            let callers = |node: &&PathNode| self.node(self.id(node.callers));
            core::iter::successors(self.node(path), callers).map(|node| node.frame)
        };
        let below_python = self.node(path).filter(|node| node.frame & PATH_SITE != 0);
        let native = below_python.map_or(PathId::EMPTY, |node| self.id(node.frame));
        chain(native).chain(chain(self.python_part(path)))
    }

    /// Of these return addresses, innermost first. Without room, of the innermost alone.
    pub fn of_native(&mut self, addresses: impl DoubleEndedIterator<Item = u64>) -> PathId {
        addresses.rfold(PathId::EMPTY, |callers, address| {
            let offset = || {
                let mut bias = 0;
                let module = sys::find_module(|_, loaded| {
                    bias = loaded.bias as u64;
                    loaded.contains(address as usize)
                });
                module.map_or(0, |_| address.wrapping_sub(bias))
            };
            self.extend(callers, address, offset)
        })
    }

    /// `native` below Python's lines, which are given innermost first, each with its digest.
    pub fn below_python(&mut self, native: PathId, lines: &[[u64; 2]]) -> PathId {
        let python = lines
            .iter()
            .rfold(PathId::EMPTY, |callers, &[line, digest]| {
                self.extend(callers, line, || digest)
            });
        let (site, digest) = (self.site(native), self.digest(native));
        match self.extend(python, site, || digest) {
            path if self.node(path).is_some_and(|node| node.callers != 0) => path,
            _ => python,
        }
    }

    /// Python's lines alone, of a path from [`Self::below_python`].
    pub fn python_part(&self, path: PathId) -> PathId {
        let node = self.node(path).filter(|node| node.frame & PATH_SITE != 0);
        node.map_or(path, |node| self.id(node.callers))
    }

    /// The reverse of [`Self::site`].
    pub fn id(&self, site: u64) -> PathId {
        let offset = site.wrapping_sub(PATH_SITE | self.0.items.as_raw().address);
        PathId(
            (offset / size_of::<PathNode>() as u64)
                .try_into()
                .unwrap_or(0),
        )
    }

    /// `identity` is the same for this frame in all ranks.
    #[inline(always)]
    fn extend(&mut self, callers: PathId, frame: u64, identity: impl FnOnce() -> u64) -> PathId {
        match self.0.find([frame, self.site(callers)]) {
            Some(known) => PathId(known),
            None => self.add(callers, frame, identity),
        }
    }

    #[cold]
    fn add(&mut self, mut callers: PathId, frame: u64, identity: impl FnOnce() -> u64) -> PathId {
        if self.0.room() <= SPARE_NODES {
            callers = PathId::EMPTY;
        }
        let known = self.0.find([frame, self.site(callers)]);
        let index = known.or_else(|| {
            let offset = identity();
            self.0.insert(PathNode {
                frame,
                callers: self.site(callers),
                digest: hash_words([self.digest(callers), offset]),
                offset,
            })
        });
        publish_paths(self.0.items.as_raw().address);
        PathId(index.unwrap_or(0))
    }
}
