//! What one rank of the trial should be found to have, and the comparison with a reading.

use whyhang_model::gap::CalibrationProblem;
use whyhang_model::{Peer, Purpose, Queue, Rank, Tag};

use super::search::Result;
use crate::calibration::Comm;
use crate::ch4::communicators::{SELF_HANDLE, WORLD_HANDLE};
use crate::ch4::layout::Reading;
use crate::rank_queues::{Handle, LocalCommunicator, QueueEntry};

/// It shares its node with rank 0, and reaches rank 1 through the network module.
pub const RECEIVER: usize = 2;

pub struct Expected {
    pub communicators: Vec<Known>,
    /// Each with the name of its communicator.
    pub entries: Vec<(&'static str, QueueEntry)>,
}

/// A communicator, with the handle that each world rank has of it.
#[derive(Clone)]
pub struct Known {
    pub name: &'static str,
    pub handles: Vec<Comm>,
    /// Those of the receiver's side.
    pub local: &'static [u32],
    pub remote: Option<&'static [u32]>,
}

impl Known {
    pub fn peers(&self) -> &'static [u32] {
        self.remote.unwrap_or(self.local)
    }

    pub fn receiver(&self) -> u32 {
        let position = self.local.iter().position(|&it| it as usize == RECEIVER);
        position.unwrap_or(0) as u32
    }

    fn is(&self, read: &LocalCommunicator) -> bool {
        let handle = match self.handles[RECEIVER] {
            Comm::Handle(handle) => Handle::C(handle),
            // In C, these two depend on the ABI.
            Comm::World => Handle::Fortran(WORLD_HANDLE.cast_signed()),
            Comm::Own => Handle::Fortran(SELF_HANDLE.cast_signed()),
        };
        let sides = [Some(&read.local), read.remote.as_ref()];
        let members = sides.map(|side| {
            side.map(|side| Vec::from_iter((0..side.len()).map(|it| side.peer(it.cast_signed()))))
        });
        let peers = |side: &[u32]| Vec::from_iter(side.iter().map(|&it| Peer::Rank(Rank(it))));
        read.name == self.name
            && read.handles.contains(&handle)
            && members == [Some(peers(self.local)), self.remote.map(peers)]
    }
}

impl Expected {
    /// `barrier` has the name of its communicator, and the rank that it waits for.
    pub fn compare(&self, reading: Reading, barrier: Option<(&str, Rank)>) -> Result<()> {
        let gaps = reading.messages.map_err(|reason| failed(&reason))?.gaps;
        let (comms, known) = (reading.communicators, &self.communicators);
        let is_read = |known: &Known| comms.iter().any(|read| known.is(read));
        if !gaps.is_empty() || comms.len() != known.len() || !known.iter().all(is_read) {
            let names = Vec::from_iter(comms.iter().map(|it| &it.name));
            return Err(failed(&(gaps, names)));
        }
        let (mut left, mut awaited) = (self.entries.clone(), Vec::new());
        for comm in &comms {
            for found in &comm.operations {
                let is_found = |(name, it): &(&str, _)| *name == comm.name && agrees(found, it);
                match (found.purpose, left.iter().position(is_found)) {
                    (Purpose::Collective, _) if found.queue == Queue::Send => {}
                    (Purpose::Collective, _) => awaited.push((&*comm.name, found.peer)),
                    (_, Some(index)) => drop(left.swap_remove(index)),
                    (_, None) => return Err(failed(&(&comm.name, found))),
                }
            }
        }
        let barrier = barrier.map(|(name, rank)| (name, Peer::Rank(rank)));
        match left.is_empty() && awaited == Vec::from_iter(barrier) {
            true => Ok(()),
            false => Err(failed(&(left, awaited))),
        }
    }
}

pub fn entry(queue: Queue, peer: Peer, tag: Tag, bytes: u32) -> QueueEntry {
    QueueEntry {
        queue,
        purpose: Purpose::PointToPoint,
        peer,
        tag,
        bytes: Some(bytes.into()),
        matched: false,
        holds_sender: false,
    }
}

/// A network module need not know an entry's size, or that its sender waits.
fn agrees(found: &QueueEntry, expected: &QueueEntry) -> bool {
    let completed = QueueEntry {
        bytes: found.bytes.or(expected.bytes),
        holds_sender: found.holds_sender || expected.holds_sender,
        ..*found
    };
    completed == *expected
}

pub fn failed(detail: &impl std::fmt::Debug) -> CalibrationProblem {
    tracing::debug!(?detail, "the trial failed");
    CalibrationProblem::FailedTrial
}
