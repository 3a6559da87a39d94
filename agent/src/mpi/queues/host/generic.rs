//! A queue library of which we know nothing but the standard.

use std::collections::BTreeSet;

use whyhang_model::{Communicator, Gap, MAX_RANKS, Peer, Purpose, Queue, Rank, Tag};

use super::mqs::{self, Library, Session};
use super::target::{Target, inconsistent};
use crate::mpi::queues::draft::{Draft, Group, Operation};
use crate::mpi::queues::link::Reading;
use crate::mpi::queues::{draft, gap};

pub fn read(library: &Library, target: &Target) -> Result<Reading, Gap> {
    let session = Session::start(library, target)?;
    let (mut drafts, mut unknown) = (Vec::new(), BTreeSet::new());
    session.communicators(|communicator| {
        let mut draft = describe(&session, communicator)?;
        for queue in [Queue::Send, Queue::Receive, Queue::Unexpected] {
            let mut found = Vec::new();
            let known = session.operations(queue, |entry| {
                found.extend(operation(entry, queue, &draft.local).map(|mut operation| {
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
            draft.operations.append(&mut found);
            unknown.extend((!known).then_some(queue));
        }
        drafts.push(draft);
        Ok(())
    })?;
    if session.highest_miss().is_some() {
        return Err(inconsistent());
    }
    draft::finish(drafts, unknown.into_iter().map(not_reported).collect())
}

pub fn not_reported(queue: Queue) -> Gap {
    let what = match queue {
        Queue::Send => "pending sends",
        Queue::Receive => "pending receives",
        Queue::Unexpected => "unexpected messages",
    };
    gap(
        format!("the queue library does not report {what}"),
        "Ask the MPI's vendor for a build with full debugger support.",
    )
}

/// A communicator by the library's word alone.
pub fn describe(session: &Session, communicator: &mqs::Communicator) -> Result<Draft, Gap> {
    let size = u32::try_from(communicator.size)
        .ok()
        .filter(|&n| n <= MAX_RANKS);
    let (name, size) = (communicator.name(), size.ok_or_else(inconsistent)?);
    let local = match session.group(communicator) {
        _ if name == Communicator::WORLD => Group::World(size),
        Some(ranks) => Group::Listed(ranks.into_iter().map(|r| world_rank(r.into())).collect()),
        None => Group::Listed(vec![None; size as usize]),
    };
    // The world's id need not be the same on all ranks to be known as the world's.
    let id = if name == Communicator::WORLD {
        0
    } else {
        communicator.unique_id
    };
    Ok(Draft {
        context: [id, size.into()],
        name,
        local,
        remote: None,
        operations: Vec::new(),
    })
}

/// None for one that is complete. Libraries do not extend the sign of ranks and tags, so only
/// their low 32 bits count.
pub fn operation(entry: &mqs::Operation, queue: Queue, peers: &Group) -> Option<Operation> {
    match queue {
        Queue::Send | Queue::Receive if entry.is_complete() => None,
        Queue::Send | Queue::Receive if entry.is_matched() => Some(matched(entry, queue, peers)),
        _ => Some(Operation {
            queue,
            purpose: Purpose::PointToPoint,
            peer: peers.peer(entry.desired_local_rank as i32),
            tag: match entry.tag_wild {
                0 => Tag::Value(entry.desired_tag as i32),
                _ => Tag::Any,
            },
            bytes: u64::try_from(entry.desired_length).ok(),
            matched: false,
        }),
    }
}

pub fn matched(entry: &mqs::Operation, queue: Queue, peers: &Group) -> Operation {
    Operation {
        queue,
        purpose: Purpose::PointToPoint,
        peer: peers.peer(entry.actual_local_rank as i32),
        tag: Tag::Value(entry.actual_tag as i32),
        bytes: u64::try_from(entry.actual_length).ok(),
        matched: true,
    }
}

fn world_rank(number: i64) -> Option<Rank> {
    u32::try_from(number)
        .ok()
        .filter(|&n| n < MAX_RANKS)
        .map(Rank)
}
