//! The receive whose message was truncated.

use std::collections::HashMap;

use whyhang_debuginfo::binary::mpi_library::Abi;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{CommunicatorId, FailedReceive, MpiError, MpiErrorKind, Peer, Rank, Tag};
use whyhang_recorder_abi::layout::{ANY, MpiObject, Operation};
use whyhang_recorder_abi::standard;
use whyhang_target::memory::Memory;

use super::classes::MPICH_CLASS_BITS;
use super::message::LibraryMessage;
use super::{FailedCall, MAX_OPERATIONS};
use crate::mpi::record::plain::read_table;
use crate::mpi::record::sites;

const MAX_RECEIVES: usize = 256;
/// `MPI_ERR_TRUNCATE`.
const OPEN_MPI_TRUNCATE: i32 = 15;
const MPICH_TRUNCATE: i32 = 14;
const MPICH_STATUS_IGNORE: u64 = 1;
const MPICH_STATUS_BYTES: u64 = 20;
/// Where Open MPI's requests have their status, but in its debugging builds.
const STATUS_FIELD: u64 = 64;
/// A size above this was never set.
const MAX_MESSAGE_BYTES: u64 = 1 << 40;

#[derive(Clone, Copy)]
struct Status {
    source: i32,
    tag: i32,
    is_truncated: bool,
    /// Open MPI gives the size that was sent, and MPICH only what was received.
    sent: Option<u64>,
}

pub fn add_to(
    error: &mut MpiError,
    call: &FailedCall,
    said: &LibraryMessage,
    wanted: &mut SymbolRequests,
) {
    let mut receives = match call.slot.operations[0] {
        own if own.kind == Operation::RECEIVE => {
            let status = (call.argument("status")).and_then(|at| status_at(call, call.abi, at));
            vec![(own, status.filter(|status| status.fits(&own)))]
        }
        _ => awaited(call),
    };
    let is_truncated = |(_, status): &(_, Option<Status>)| status.is_some_and(|it| it.is_truncated);
    if let Some(first) = receives.iter().position(is_truncated) {
        receives = vec![receives[first]];
        error.kind = MpiErrorKind::Class(MpiError::TRUNCATE.to_owned());
    }
    let told = said.truncated_size().filter(|_| receives.len() == 1);
    let objects = call.object_table();
    for (receive, status) in receives.into_iter().take(MAX_RECEIVES) {
        let (source, tag) = status.map_or((receive.peer, receive.tag), |it| (it.source, it.tag));
        let object = objects.iter().find(|it| it.id == receive.object);
        let sent = told.or(status.and_then(|status| status.sent));
        error.receives.push(FailedReceive {
            object: CommunicatorId(receive.object),
            source: match source {
                ANY => Peer::Any,
                _ => (object.and_then(|object| world_rank(call, object, source)))
                    .map_or(Peer::Unknown, Peer::Rank),
            },
            tag: if tag == ANY {
                Tag::Any
            } else {
                Tag::Value(tag)
            },
            room: receive.bytes,
            sent: sent.filter(|&sent| sent > receive.bytes && sent < MAX_MESSAGE_BYTES),
            site: sites::resolve(receive.site, call.space, wanted),
        });
    }
}

/// The receives among the requests of a wait or a test.
fn awaited(call: &FailedCall) -> Vec<(Operation, Option<Status>)> {
    let handles = read_table::<u64>(&call.space.memory, call.slot.handles, MAX_OPERATIONS);
    let requests = call.requests().into_iter();
    let requests: HashMap<_, _> = requests.map(|it| (it.handle, it)).collect();
    let receives = (0..)
        .zip(handles.unwrap_or_default())
        .filter_map(|(index, handle)| {
            let receive = *requests.get(&handle)?;
            (receive.kind == Operation::RECEIVE && !receive.has(Operation::INACTIVE))
                .then_some(())?;
            // Open MPI has freed the request by now, which only puts it on a list.
            let (abi, address) = match call.is_open_mpi {
                true => (Abi::OpenMpi, handle.checked_add(STATUS_FIELD)),
                false => (call.abi, place_of_status(call, index)),
            };
            let status = address.and_then(|address| status_at(call, abi, address));
            Some((receive, status.filter(|status| status.fits(&receive))))
        });
    receives.collect()
}

/// Where MPICH has put the status of the request with this index, unless that is to be ignored.
fn place_of_status(call: &FailedCall, index: u32) -> Option<u64> {
    let (ignored, bytes) = match call.abi {
        Abi::Standard => (standard::STATUS_IGNORE, standard::STATUS_BYTES),
        _ => (MPICH_STATUS_IGNORE, MPICH_STATUS_BYTES),
    };
    let int = |address| Some(u32::from_le_bytes(call.space.memory.array(address)?));
    let statuses = (call.argument("array_of_statuses")).or_else(|| call.argument("status"))?;
    let position = if let Some(indices) = call.argument("array_of_indices") {
        let count = int(call.argument("outcount")?)?.min(MAX_RECEIVES as u32);
        (0..count).find(|at| int(indices.wrapping_add(u64::from(4 * at))) == Some(index))?
    } else if let Some(chosen) = call.argument("index") {
        (int(chosen)? == index).then_some(0)?
    } else {
        index
    };
    (statuses != ignored).then_some(())?;
    statuses.checked_add(u64::from(position) * bytes)
}

fn status_at(call: &FailedCall, abi: Abi, address: u64) -> Option<Status> {
    let memory = &call.space.memory;
    let int = |at: u64| {
        Some(i32::from_le_bytes(
            memory.array(address.checked_add(4 * at)?)?,
        ))
    };
    Some(match abi {
        // Open MPI fills in the program's status only after its error handler has returned.
        Abi::Standard if call.is_open_mpi => return None,
        Abi::Standard => Status {
            source: int(0)?,
            tag: int(1)?,
            is_truncated: call.position("index").is_some()
                || int(2)? & MPICH_CLASS_BITS == standard::ERR_TRUNCATE,
            sent: None,
        },
        Abi::OpenMpi => Status {
            source: int(0)?,
            tag: int(1)?,
            is_truncated: int(2)? == OPEN_MPI_TRUNCATE,
            sent: memory.word(address.checked_add(16)?),
        },
        // A call with one status returns the error, and leaves that field as it was.
        Abi::Mpich => Status {
            source: int(2)?,
            tag: int(3)?,
            is_truncated: call.position("index").is_some()
                || int(4)? & MPICH_CLASS_BITS == MPICH_TRUNCATE,
            sent: None,
        },
    })
}

impl Status {
    /// One that MPI has not filled in does not.
    fn fits(&self, receive: &Operation) -> bool {
        let fits = |given: i32, wanted: i32| given >= 0 && (wanted == ANY || given == wanted);
        fits(self.source, receive.peer) && fits(self.tag, receive.tag)
    }
}

fn world_rank(call: &FailedCall, object: &MpiObject, peer: i32) -> Option<Rank> {
    let (first, size) = match object.remote_size {
        0 => (0, object.local_size),
        remote => (object.local_size, remote),
    };
    let peer = u32::try_from(peer).ok().filter(|&peer| peer < size)?;
    if object.members == 0 {
        return Some(Rank(peer));
    }
    let entry = (object.members).checked_add(4 * (u64::from(first) + u64::from(peer)))?;
    let rank = u32::from_le_bytes(call.space.memory.array(entry)?);
    (rank < whyhang_model::MAX_RANKS).then_some(Rank(rank))
}
