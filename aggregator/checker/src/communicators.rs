//! The communicators, windows and files of a job, each once for all of its members.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use whyhang_model::{Communicator, Rank};

use crate::table::Table;

pub type CommId = u32;

/// World ranks by their place: those of one group, and then those of an intercommunicator's other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Members {
    pub ranks: Rc<[u32]>,
    pub first_group: u32,
}

impl Members {
    pub fn all(&self) -> Range<u32> {
        0..self.ranks.len() as u32
    }

    pub fn is_inter(&self) -> bool {
        (self.first_group as usize) < self.ranks.len()
    }

    pub fn group_of(&self, place: u32) -> Range<u32> {
        match place < self.first_group {
            true => 0..self.first_group,
            false => self.first_group..self.all().end,
        }
    }

    /// The places that a member's peer numbers stand for.
    pub fn peers_of(&self, place: u32) -> Range<u32> {
        match self.is_inter() && place < self.first_group {
            true => self.first_group..self.all().end,
            false => 0..self.first_group,
        }
    }

    pub fn peer_place(&self, own: u32, peer: i32) -> Option<u32> {
        self.peers_of(own).nth(usize::try_from(peer).ok()?)
    }
}

/// Persistent collectives and partitioned messages match among themselves alone, so each such
/// request gets a communicator of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Context {
    Program {
        identity: u64,
    },
    PersistentCollective {
        parent: CommId,
        number: u32,
    },
    Partitioned {
        parent: CommId,
        ends: [u32; 2],
        tag: i32,
        number: u32,
    },
}

/// A member's neighbours, as places. None is `MPI_PROC_NULL`.
#[derive(Default)]
pub struct Neighbours {
    pub sources: Vec<Option<u32>>,
    pub destinations: Vec<Option<u32>>,
}

#[derive(Default)]
pub struct Communicators {
    members: Table<Members>,
    contexts: Table<(Context, u32)>,
    pub names: HashMap<CommId, String>,
    pub neighbours: HashMap<(CommId, u32), Neighbours>,
}

impl Communicators {
    /// With the place of `own`. None unless that is a member.
    pub fn add(&mut self, identity: u64, groups: [Vec<u32>; 2], own: u32) -> Option<(CommId, u32)> {
        let [mut first, mut second] = groups;
        if !second.is_empty() && second < first {
            (first, second) = (second, first);
        }
        let first_group = first.len() as u32;
        first.append(&mut second);
        let place = first.iter().position(|&rank| rank == own)?;
        let ranks = first.into();
        let members = self.members.add(Members { ranks, first_group });
        let context = Context::Program { identity };
        Some((self.contexts.add((context, members)), place as u32))
    }

    pub fn add_context(&mut self, parent: CommId, context: Context) -> CommId {
        self.contexts.add((context, self.contexts[parent].1))
    }

    pub fn len(&self) -> usize {
        self.contexts.len()
    }

    pub fn members(&self, id: CommId) -> &Members {
        &self.members[self.contexts[id].1]
    }

    /// The one that the program knows.
    pub fn origin(&self, id: CommId) -> CommId {
        match self.contexts[id].0 {
            Context::Program { .. } => id,
            Context::PersistentCollective { parent, .. } | Context::Partitioned { parent, .. } => {
                parent
            }
        }
    }

    pub fn describe(&self, id: CommId) -> Communicator {
        let members = self.members(id);
        let (first, second) = members.ranks.split_at(members.first_group as usize);
        let set = |ranks: &[u32]| ranks.iter().copied().map(Rank).collect();
        Communicator {
            name: (self.names.get(&self.origin(id)).cloned()).unwrap_or_default(),
            size: members.first_group,
            group: set(first),
            remote_group: members.is_inter().then(|| set(second)),
        }
    }
}
