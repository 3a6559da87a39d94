//! Open MPI: what its queue library gives, corrected, and what it leaves out.

mod header_types;
mod ob1;
mod pool;

use std::path::Path;
use std::rc::Rc;

use whyhang_model::Queue;
use whyhang_model::gap::QueueReason;
use whyhang_target::memory::{Memory, PAGE};

use super::generic;
use super::library::{MqsLibrary, MqsOperation, MqsSession};
use super::target::TargetRank;
use crate::group::RankGroup;
use crate::open_mpi::{CLASS_SIZE, CommunicatorLayout, CommunicatorTable, OpenMpiRank, TableEntry};
use crate::rank_queues::QueueEntry;
use crate::rank_queues::RankQueues;

/// Their classes tell whether the types that we found are those of the running library.
const CHECKED_TYPES: [&str; 4] = [
    "ompi_communicator_t",
    "ompi_group_t",
    "mca_pml_base_send_request_t",
    "mca_pml_base_recv_request_t",
];

pub fn read(library: &MqsLibrary, target: &TargetRank) -> Result<RankQueues, QueueReason> {
    let rank = OpenMpiRank {
        memory: &target.memory,
        symbol: &|name| target.symbol(name),
    };
    check_library(target, &rank)?;
    let layout = communicator_layout(target)?;
    let session = MqsSession::start(library, target)?;
    let mut communicators =
        CommunicatorTable::read(&rank, &layout).ok_or_else(|| target.inconsistent())?;
    let offsets = target.offsets(
        "mca_pml_base_request_t",
        ["req_pml_complete", "req_sequence"],
    );
    let offsets = offsets.ok_or_else(|| target.inconsistent())?;
    let pools = ["mca_pml_base_send_requests", "mca_pml_base_recv_requests"];
    let [Some(sends), Some(receives)] = pools.map(|name| pool::active_requests(target, name))
    else {
        return Err(target.inconsistent());
    };

    session.communicators(|listed| {
        let Some(TableEntry { address, comm, .. }) = communicators.0.get_mut(&listed.unique_id)
        else {
            return Ok(());
        };
        for (queue, active) in [(Queue::Send, &sends), (Queue::Receive, &receives)] {
            // The library goes through the whole pool for each communicator that it is asked about.
            if active.contains_key(address) {
                let mut found = Vec::new();
                session.operations(queue, |entry| {
                    found.extend(correct(target, offsets, entry, queue, comm.peers()))
                })?;
                found.sort_by_key(|(order, _)| *order);
                comm.operations
                    .extend(found.into_iter().map(|(_, operation)| operation));
            }
        }
        Ok(())
    })?;
    // While it agrees on a new id, Open MPI 5 keeps a 1 in the table, which the library follows.
    if session
        .highest_failed_read()
        .is_some_and(|address| address >= PAGE)
    {
        return Err(target.inconsistent());
    }

    let gaps = if !ob1::knows_layout(target) {
        vec![QueueReason::UnknownOb1Layout]
    } else if ob1::add_omitted(target, &mut communicators, sends).is_none() {
        let in_core = target.request.thread.is_none();
        vec![QueueReason::Ob1Inconsistent { in_core }]
    } else {
        Vec::new()
    };
    let mut queues = RankQueues::new(communicators.into_communicators(&rank, &layout), gaps)?;
    queues.has_probes = true;
    Ok(queues)
}

pub fn sent_count(target: &TargetRank) -> Option<u64> {
    let rank = OpenMpiRank {
        memory: &target.memory,
        symbol: &|name| target.symbol(name),
    };
    check_library(target, &rank).ok()?;
    let layout = communicator_layout(target).ok()?;
    ob1::sent_count(target, &CommunicatorTable::read(&rank, &layout)?)
}

pub fn communicator_layout(target: &TargetRank) -> Result<CommunicatorLayout, QueueReason> {
    prepare_types(target)?;
    CommunicatorLayout::new(|name| target.layout(name)).ok_or(QueueReason::WrongOpenMpiTypes {
        type_name: CHECKED_TYPES[0].into(),
    })
}

/// With another pml, the queue library reports empty queues or garbage, and no error. And what it
/// reports is right only with our corrections, which a closed descendant of Open MPI cannot have.
fn check_library(target: &TargetRank, rank: &OpenMpiRank<impl Memory>) -> Result<(), QueueReason> {
    if target.request.is_closed && target.symbol("ompi_mpi_init").is_some() {
        let name = Path::new(&target.request.mpi_path).file_name();
        let library = name.unwrap_or_default().display().to_string();
        return Err(QueueReason::ClosedLibrary { library });
    }
    match rank.pml()? {
        name if name == "ob1" => Ok(()),
        name => Err(QueueReason::UnreadablePml { name }),
    }
}

fn prepare_types(target: &TargetRank) -> Result<(), QueueReason> {
    if target.layout(CHECKED_TYPES[0]).is_none() {
        let types = &mut *target.types.borrow_mut();
        let compiled = types.compiled.get_or_insert_with(|| {
            header_types::compile_or_load(target).map_err(QueueReason::NoOpenMpiTypes)
        });
        compiled.as_ref().map_err(QueueReason::clone)?;
        types.known.retain(|_, layout| layout.is_some());
    }
    for name in CHECKED_TYPES {
        if target.layout(name).map(|layout| layout.size) != class_size(target, name) {
            return Err(QueueReason::WrongOpenMpiTypes {
                type_name: name.into(),
            });
        }
    }

    // While a thread waits for a request, `req_complete` points to that thread's condition, and
    // the library takes any value but zero for complete. It is given the pml's own flag instead.
    let flag = target.offsets("mca_pml_base_request_t", ["req_pml_complete"]);
    if let (Some([flag]), Some(request)) = (flag, target.layout("ompi_request_t"))
        && request.offsets.get("req_complete") != Some(&flag)
    {
        let mut patched = (*request).clone();
        patched.offsets.insert("req_complete".to_owned(), flag);
        let known = &mut target.types.borrow_mut().known;
        known.insert("ompi_request_t".to_owned(), Some(Rc::new(patched)));
    }
    Ok(())
}

fn class_size(target: &TargetRank, name: &str) -> Option<u64> {
    target.word(target.symbol(&format!("{name}_class"))?, CLASS_SIZE)
}

/// A pending entry and its place in the order of posting. The first line of `extra_text` is the
/// only one that is not junk: it has the kind and the address of the request.
fn correct(
    target: &TargetRank,
    [complete, sequence]: [u64; 2],
    entry: &MqsOperation,
    queue: Queue,
    peers: &RankGroup,
) -> Option<(u64, QueueEntry)> {
    let remark = entry.remark();
    let (kind, digits) = remark.split_once(" 0x")?;
    let request = u64::from_str_radix(digits, 16).ok()?;
    let operation = match (kind, target.int(request, complete)? != 0) {
        // Finished and inactive receives are listed as matched.
        ("Send:" | "Receive:", true) => return None,
        // The actual length is 0 until the transfer is over.
        ("Send:" | "Receive:", false) => QueueEntry {
            bytes: u64::try_from(entry.desired_length).ok(),
            ..generic::operation(entry, queue, peers)?
        },
        // A matched probe has claimed a message, and `MPI_Mrecv` is yet to come.
        (_, true) => generic::matched(entry, queue, peers),
        (_, false) => return None,
    };
    Some((target.word(request, sequence)?, operation))
}
