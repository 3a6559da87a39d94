//! What a queue reader gives for one rank, and how it builds that from the rank's communicators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use whyhang_model::gap::QueueReason;
use whyhang_model::{
    Communicator, CommunicatorId, Gap, GapKind, Message, MpiCall, Peer, Purpose, Queue, Rank,
    Snapshot, SnapshotBuilder, Tag,
};
use xxhash_rust::xxh3::Xxh3;

use crate::group::RankGroup;

/// Messages of one rank. Memory runs out for MPI itself at a few million.
pub const MAX_ENTRIES: usize = 2_000_000;
/// MPI's context ids run out here.
pub const MAX_COMMUNICATORS: usize = 1 << 16;

#[derive(Default, Serialize, Deserialize)]
pub struct RankQueues {
    communicators: BTreeMap<CommunicatorId, Communicator>,
    /// The same and `MPI_COMM_SELF` as this rank has them, without their operations.
    local: Vec<(CommunicatorId, LocalCommunicator)>,
    messages: Vec<Message>,
    listed: Listed,
    /// Why some kinds of message are missing from it.
    gaps: Vec<QueueReason>,
    /// The standard has no place for probes. That is a gap only for a rank that is in one.
    pub has_probes: bool,
}

/// Which of a rank's messages a reader has listed.
#[derive(Default, Serialize, Deserialize)]
enum Listed {
    #[default]
    All,
    /// With their number, if the library counts them.
    AllButSends(Option<u32>),
    /// With their number, which lacks that of a thread that is in a blocking send.
    AllButPartlyCountedSends(u32),
    Nothing,
}

/// A communicator as the program names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handle {
    /// MPICH's `int` without its sign extended, or Open MPI's address.
    C(u64),
    Fortran(i32),
}

/// A communicator as one rank has it, before it gets its job-wide id.
#[derive(Clone, Serialize, Deserialize)]
pub struct LocalCommunicator {
    pub name: String,
    /// Those that are known.
    pub handles: Vec<Handle>,
    /// Equal on all members.
    pub context: [u64; 2],
    pub local: RankGroup,
    pub remote: Option<RankGroup>,
    pub operations: Vec<QueueEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueEntry {
    pub queue: Queue,
    pub purpose: Purpose,
    pub peer: Peer,
    pub tag: Tag,
    pub bytes: Option<u64>,
    pub matched: bool,
    /// An unexpected message whose send is still pending: a rendezvous or a synchronous one.
    pub holds_sender: bool,
}

impl LocalCommunicator {
    /// The group in which peers are numbered.
    pub fn peers(&self) -> &RankGroup {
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

/// Open MPI's `MPI_Ssend` makes a nonblocking one, and waits for it.
fn makes_no_blocking_send(call: &MpiCall) -> bool {
    const STARTS: [&str; 9] = [
        "Wait", "Test", "Recv", "Mrecv", "Probe", "Mprobe", "Iprobe", "Improbe", "Ssend",
    ];
    let name = call.name().trim_start_matches("MPI_");
    STARTS.iter().any(|start| name.starts_with(start)) || name == "Finalize"
}

impl RankQueues {
    /// `gaps` say which kinds of message `comms` lack.
    pub fn new(comms: Vec<LocalCommunicator>, gaps: Vec<QueueReason>) -> Result<Self, QueueReason> {
        let mut queues = Self {
            gaps,
            ..Self::default()
        };
        for mut comm in comms {
            let operations = std::mem::take(&mut comm.operations);
            let (communicator, description) = comm.identify();
            // Every rank has one, and a million of them would say nothing.
            if comm.name != "MPI_COMM_SELF" || !operations.is_empty() {
                queues.communicators.insert(communicator, description);
            }
            queues.local.push((communicator, comm));
            let messages = operations.into_iter().map(|entry| Message {
                queue: entry.queue,
                purpose: entry.purpose,
                communicator,
                peer: entry.peer,
                tag: entry.tag,
                bytes: entry.bytes,
                matched: entry.matched,
                holds_sender: entry.holds_sender,
            });
            queues.messages.extend(messages);
        }
        match queues.messages.len() > MAX_ENTRIES {
            true => Err(QueueReason::TooManyEntries),
            false => Ok(queues),
        }
    }

    /// For a rank whose communicators are known, and whose queues are not.
    pub fn without_messages(mut comms: Vec<LocalCommunicator>, reason: QueueReason) -> Self {
        comms.iter_mut().for_each(|comm| comm.operations.clear());
        Self {
            listed: Listed::Nothing,
            ..Self::new(comms, vec![reason]).unwrap_or_default()
        }
    }

    /// For a reader that does not list pending sends. `count` is the library's number of them.
    pub fn with_unlisted_sends(mut self, count: Option<u32>) -> Self {
        self.listed = Listed::AllButSends(count);
        self
    }

    /// The same, for a library that counts no blocking send.
    pub fn with_unlisted_nonblocking_sends(mut self, count: u32) -> Self {
        self.listed = Listed::AllButPartlyCountedSends(count);
        self
    }

    pub(crate) fn with_gap_instead(mut self, reason: QueueReason) -> Self {
        self.gaps = vec![reason];
        self
    }

    pub fn has_messages(&self) -> bool {
        !matches!(self.listed, Listed::Nothing)
    }

    pub fn communicator(&self, handle: Handle) -> Option<(CommunicatorId, &LocalCommunicator)> {
        let found = self.local.iter().find(|it| it.1.handles.contains(&handle));
        found.map(|(id, communicator)| (*id, communicator))
    }

    /// `calls` are those in which the rank's threads were last seen.
    pub fn add_to(mut self, builder: &mut SnapshotBuilder, rank: Rank, calls: &[MpiCall]) {
        let is_probe = |call: &MpiCall| matches!(call.name(), "MPI_Probe" | "MPI_Mprobe");
        if self.has_messages() && !self.has_probes && calls.iter().any(is_probe) {
            self.gaps.push(QueueReason::ProbeNotRecorded);
        }
        builder.part.merge(Snapshot {
            communicators: self.communicators,
            ..Snapshot::default()
        });
        match self.listed {
            Listed::AllButSends(count) => builder.add_unlisted_sends(rank, count),
            Listed::AllButPartlyCountedSends(count) => {
                let is_whole = calls.iter().all(makes_no_blocking_send);
                builder.add_unlisted_sends(rank, is_whole.then_some(count));
            }
            Listed::All | Listed::Nothing => {}
        }
        if !matches!(self.listed, Listed::Nothing) {
            builder.add_messages(rank, self.messages);
        }
        for reason in self.gaps {
            let gap = Gap::new(GapKind::Queues, reason);
            builder.part.add_gap(gap, &rank.into());
        }
    }
}
