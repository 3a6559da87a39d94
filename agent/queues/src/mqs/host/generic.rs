//! A queue library of which we know nothing but the standard.

use std::collections::BTreeSet;

use whyhang_model::gap::QueueReason;
use whyhang_model::{Communicator, MAX_RANKS, Peer, Purpose, Queue, Rank, Tag};

use super::library::{MqsCommunicator, MqsLibrary, MqsOperation, MqsSession};
use super::target::TargetRank;
use crate::group::RankGroup;
use crate::rank_queues::LocalCommunicator;
use crate::rank_queues::QueueEntry;
use crate::rank_queues::RankQueues;

pub fn read(library: &MqsLibrary, target: &TargetRank) -> Result<RankQueues, QueueReason> {
    let session = MqsSession::start(library, target)?;
    let (mut comms, mut unknown) = (Vec::new(), BTreeSet::new());
    session.communicators(|communicator| {
        let mut comm = describe(&session, communicator).ok_or_else(|| target.inconsistent())?;
        for queue in [Queue::Send, Queue::Receive, Queue::Unexpected] {
            let mut found = Vec::new();
            let known = session.operations(queue, |entry| {
                found.extend(operation(entry, queue, &comm.local).map(|mut operation| {
                    let global = match operation.matched {
                        true => entry.actual_global_rank,
                        false => entry.desired_global_rank,
                    };
                    // It may know a peer although it lists no groups.
                    if let (Peer::Unknown, Some(rank)) = (operation.peer, world_rank(global)) {
                        operation.peer = Peer::Rank(rank);
                    }
                    operation
                }));
            })?;
            comm.operations.append(&mut found);
            unknown.extend((!known).then_some(queue));
        }
        comms.push(comm);
        Ok(())
    })?;
    if session.highest_failed_read().is_some() {
        return Err(target.inconsistent());
    }
    RankQueues::new(
        comms,
        unknown
            .into_iter()
            .map(QueueReason::QueueNotReported)
            .collect(),
    )
}

/// A communicator as the library alone describes it. None if its size makes no sense.
pub fn describe(session: &MqsSession, communicator: &MqsCommunicator) -> Option<LocalCommunicator> {
    let size = u32::try_from(communicator.size)
        .ok()
        .filter(|&n| n <= MAX_RANKS);
    let (name, size) = (communicator.name(), size?);
    let local = match session.group(communicator) {
        _ if name == Communicator::WORLD => RankGroup::World(size),
        Some(ranks) => RankGroup::Listed(ranks.into_iter().map(|r| world_rank(r.into())).collect()),
        None => RankGroup::Listed(vec![None; size as usize]),
    };
    // The world's id need not be the same on all ranks to be known as the world's.
    let id = if name == Communicator::WORLD {
        0
    } else {
        communicator.unique_id
    };
    Some(LocalCommunicator {
        handles: Vec::new(),
        context: [id, size.into()],
        name,
        local,
        remote: None,
        operations: Vec::new(),
    })
}

/// None for one that is complete. Libraries do not extend the sign of ranks and tags, so only
/// their low 32 bits count.
pub fn operation(entry: &MqsOperation, queue: Queue, peers: &RankGroup) -> Option<QueueEntry> {
    match queue {
        Queue::Send | Queue::Receive if entry.is_complete() => None,
        Queue::Send | Queue::Receive if entry.is_matched() => Some(matched(entry, queue, peers)),
        _ => Some(QueueEntry {
            queue,
            purpose: Purpose::PointToPoint,
            peer: peers.peer(entry.desired_local_rank as i32),
            tag: match entry.tag_wild {
                0 => Tag::Value(entry.desired_tag as i32),
                _ => Tag::Any,
            },
            bytes: u64::try_from(entry.desired_length).ok(),
            matched: false,
            holds_sender: false,
        }),
    }
}

pub fn matched(entry: &MqsOperation, queue: Queue, peers: &RankGroup) -> QueueEntry {
    QueueEntry {
        queue,
        purpose: Purpose::PointToPoint,
        peer: peers.peer(entry.actual_local_rank as i32),
        tag: Tag::Value(entry.actual_tag as i32),
        bytes: u64::try_from(entry.actual_length).ok(),
        matched: true,
        holds_sender: false,
    }
}

fn world_rank(number: i64) -> Option<Rank> {
    u32::try_from(number)
        .ok()
        .filter(|&n| n < MAX_RANKS)
        .map(Rank)
}
