//! The communicators of queues and of arguments, under one kind of id.

use std::borrow::Cow;
use std::collections::BTreeMap;

use whyhang_model::{Communicator, CommunicatorArgument, CommunicatorId, RankSet, Snapshot};

// Real ids are digests, so none is one of these.
const WORLD: CommunicatorId = CommunicatorId(0x776f_726c_6400_0000);
/// Every rank's `MPI_COMM_SELF`.
const OWN: CommunicatorId = CommunicatorId(WORLD.0 + 1);
/// Any but `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
pub const OTHER: CommunicatorId = CommunicatorId(WORLD.0 + 2);
pub const UNKNOWN: CommunicatorId = CommunicatorId(WORLD.0 + 3);

/// Whether the id stands for one of several communicators.
pub fn is_vague(id: CommunicatorId) -> bool {
    id == OTHER || id == UNKNOWN
}

/// For an id of which no description is known.
pub fn bare_name(id: CommunicatorId) -> &'static str {
    match id {
        OWN => "MPI_COMM_SELF",
        OTHER => "a communicator that the program made",
        _ => "an unknown communicator",
    }
}

pub struct Communicators<'a> {
    /// Those of the queues, and the world if only arguments name it.
    pub all: Cow<'a, BTreeMap<CommunicatorId, Communicator>>,
    /// `UNKNOWN` if the program has renamed it, and has others of its size.
    world: CommunicatorId,
}

impl<'a> Communicators<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut all = Cow::Borrowed(&snapshot.communicators);
        let mut calls = snapshot.arguments.keys().flatten();
        let is_needed = calls.any(|call| call.communicator == CommunicatorArgument::World);
        let whole = (snapshot.communicators.iter())
            .filter(|(_, it)| it.size >= snapshot.size && it.remote_group.is_none());
        let whole = Vec::from_iter(whole);
        let named = whole.iter().find(|(_, it)| it.name == Communicator::WORLD);
        let world = match (named, &whole[..]) {
            (Some(&(&id, _)), _) | (None, &[(&id, _)]) => id,
            (None, []) if is_needed => {
                let world = Communicator {
                    name: Communicator::WORLD.to_owned(),
                    size: snapshot.size,
                    group: RankSet::from(0..snapshot.size),
                    remote_group: None,
                };
                all.to_mut().insert(WORLD, world);
                WORLD
            }
            (None, _) => UNKNOWN,
        };
        Self { all, world }
    }

    pub fn id_of(&self, argument: CommunicatorArgument) -> CommunicatorId {
        match argument {
            CommunicatorArgument::Id(id) => id,
            CommunicatorArgument::World => self.world,
            CommunicatorArgument::Own => OWN,
            CommunicatorArgument::Other => OTHER,
            CommunicatorArgument::Unknown => UNKNOWN,
        }
    }

    /// None if that is not known.
    pub fn is_world(&self, id: CommunicatorId) -> Option<bool> {
        (id != UNKNOWN && self.world != UNKNOWN).then_some(id == self.world)
    }

    /// Whether the communicator of a call's arguments may be the one that a queue has as `listed`.
    pub fn may_be(&self, argument: CommunicatorId, listed: CommunicatorId) -> bool {
        match argument {
            UNKNOWN => true,
            OTHER => listed != self.world,
            OWN => self.all.get(&listed).is_none_or(|it| it.size == 1),
            _ => argument == listed,
        }
    }

    /// Whether the library may have split `part` off `whole`, to run a collective in stages.
    pub fn may_be_part_of(&self, part: CommunicatorId, whole: CommunicatorId) -> bool {
        match (self.all.get(&part), self.all.get(&whole)) {
            (Some(some), Some(all)) => {
                self.is_world(part) != Some(true) && some.members().is_subset(&all.members())
            }
            _ => true,
        }
    }
}
