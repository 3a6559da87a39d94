//! A rank's queues as a library gives them, before ranks and communicators get their job-wide names.

use whyhang_model::{
    Communicator, CommunicatorId, Gap, Message, Peer, Purpose, Queue, Rank, RankSet, Tag,
};
use xxhash_rust::xxh3::Xxh3;

use super::link::{self, MAX_ENTRIES, Reading};

/// World ranks in the order of a communicator's own ranks.
#[derive(Clone, PartialEq, Eq)]
pub enum Group {
    World(u32),
    Listed(Vec<Option<Rank>>),
}

#[derive(Clone)]
pub struct Draft {
    pub name: String,
    /// Equal on all members.
    pub context: [u64; 2],
    pub local: Group,
    pub remote: Option<Group>,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub queue: Queue,
    pub purpose: Purpose,
    pub peer: Peer,
    pub tag: Tag,
    pub bytes: Option<u64>,
    pub matched: bool,
}

impl Group {
    pub fn len(&self) -> u32 {
        match self {
            Self::World(size) => *size,
            Self::Listed(ranks) => ranks.len() as u32,
        }
    }

    /// Every MPI has a negative number for any source.
    pub fn peer(&self, index: i32) -> Peer {
        let Ok(index) = u32::try_from(index) else {
            return Peer::Any;
        };
        let rank = match self {
            Self::World(size) => (index < *size).then_some(Rank(index)),
            Self::Listed(ranks) => ranks.get(index as usize).copied().flatten(),
        };
        rank.map_or(Peer::Unknown, Peer::Rank)
    }

    /// Both sides of an intercommunicator come to the same result.
    pub fn describe(&self, remote: Option<&Self>, name: String) -> Communicator {
        let mut sides: Vec<_> = [self]
            .into_iter()
            .chain(remote)
            .map(|side| (side.members(), side.len()))
            .collect();
        sides.sort_by_key(|(members, _)| (members.is_empty(), members.first()));
        let remote_group = (sides.len() > 1).then(|| sides.remove(1).0);
        let (group, size) = sides.remove(0);
        Communicator {
            name,
            size,
            group,
            remote_group,
        }
    }

    fn members(&self) -> RankSet {
        match self {
            Self::World(size) => RankSet::from(0..*size),
            Self::Listed(ranks) => ranks.iter().flatten().copied().collect(),
        }
    }
}

impl Draft {
    /// The group in which peers are numbered.
    pub fn peers(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.local)
    }

    fn identify(&self) -> (CommunicatorId, Communicator) {
        let communicator = self.local.describe(self.remote.as_ref(), self.name.clone());
        (identity(self.context, &communicator), communicator)
    }
}

fn identity(context: [u64; 2], communicator: &Communicator) -> CommunicatorId {
    let mut digest = Xxh3::new();
    digest.update(context.map(u64::to_le_bytes).as_flattened());
    for range in communicator.members().ranges() {
        digest.update(
            [*range.start(), *range.end()]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
    }
    CommunicatorId(digest.digest())
}

pub fn finish(drafts: Vec<Draft>, gaps: Vec<Gap>) -> Result<Reading, Gap> {
    let mut reading = Reading {
        gaps,
        ..Reading::default()
    };
    for draft in drafts {
        // Every rank has one, and a million of them would say nothing.
        if draft.name == "MPI_COMM_SELF" && draft.operations.is_empty() {
            continue;
        }
        let (communicator, description) = draft.identify();
        reading.communicators.insert(communicator, description);
        reading
            .messages
            .extend(draft.operations.iter().map(|operation| Message {
                queue: operation.queue,
                purpose: operation.purpose,
                communicator,
                peer: operation.peer,
                tag: operation.tag,
                bytes: operation.bytes,
                matched: operation.matched,
            }));
    }
    match reading.messages.len() > MAX_ENTRIES {
        true => Err(link::too_many_entries()),
        false => Ok(reading),
    }
}
