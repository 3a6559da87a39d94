//! Open MPI: what its queue library gives, corrected, and what it leaves out.

mod communicators;
mod ob1;
mod pool;
mod probe;

use std::rc::Rc;

use whyhang_model::{Gap, Queue};
use whyhang_target::memory::{Memory, PAGE};

use self::communicators::{Communicators, Entry};
use super::draft::{self, Group, Operation};
use super::gap;
use super::host::generic;
use super::host::mqs::{self, Library, Session};
use super::host::target::{Target, inconsistent, not_initialised};
use super::link::Reading;

/// `mca_component_name`, in every release since 1.0.
const COMPONENT_NAME: u64 = 84;
/// `cls_sizeof` of `opal_class_t`.
const CLASS_SIZE: u64 = 56;
/// Their classes tell whether the types that we found are those of the running library.
const CHECKED_TYPES: [&str; 4] = [
    "ompi_communicator_t",
    "ompi_group_t",
    "mca_pml_base_send_request_t",
    "mca_pml_base_recv_request_t",
];

pub fn read(library: &Library, target: &Target) -> Result<Reading, Gap> {
    check_pml(target)?;
    prepare_types(target)?;
    let session = Session::start(library, target)?;
    let mut communicators = Communicators::read(target).ok_or_else(inconsistent)?;
    let offsets = target.offsets(
        "mca_pml_base_request_t",
        ["req_pml_complete", "req_sequence"],
    );
    let offsets = offsets.ok_or_else(inconsistent)?;
    let pools = ["mca_pml_base_send_requests", "mca_pml_base_recv_requests"];
    let [Some(sends), Some(receives)] = pools.map(|name| pool::active_requests(target, name))
    else {
        return Err(inconsistent());
    };

    session.communicators(|listed| {
        let Some(Entry { address, draft, .. }) = communicators.0.get_mut(&listed.unique_id) else {
            return Ok(());
        };
        for (queue, active) in [(Queue::Send, &sends), (Queue::Receive, &receives)] {
            // The library goes through the whole pool for each communicator that it is asked about.
            if active.contains_key(address) {
                let mut found = Vec::new();
                session.operations(queue, |entry| {
                    found.extend(correct(target, offsets, entry, queue, draft.peers()))
                })?;
                found.sort_by_key(|(order, _)| *order);
                draft
                    .operations
                    .extend(found.into_iter().map(|(_, operation)| operation));
            }
        }
        Ok(())
    })?;
    // While it agrees on a new id, Open MPI 5 keeps a 1 in the table, which the library follows.
    if session
        .highest_miss()
        .is_some_and(|address| address >= PAGE)
    {
        return Err(inconsistent());
    }

    let missing = "unexpected messages, probes and collective traffic are missing";
    let gaps = if !ob1::knows_layout(target) {
        vec![gap(
            format!("{missing}: the layout of this Open MPI's ob1 is not one that whyhang knows"),
            "Use Open MPI 4.1 or 5.0, built without --enable-debug.",
        )]
    } else if ob1::add_omitted(target, &mut communicators, sends).is_none() {
        let base = inconsistent();
        let (why, remedy) = (base.why(), base.remedy());
        vec![gap(format!("{missing}: {why}"), remedy)]
    } else {
        Vec::new()
    };
    let reading = draft::finish(communicators.into_drafts(), gaps)?;
    Ok(Reading {
        has_probes: true,
        ..reading
    })
}

pub fn traffic(target: &Target) -> Option<u64> {
    check_pml(target)
        .and_then(|()| prepare_types(target))
        .ok()?;
    ob1::sent(target, &Communicators::read(target)?)
}

/// With another pml, the library reports empty queues or garbage, and no error.
fn check_pml(target: &Target) -> Result<(), Gap> {
    let Some(component) = target.symbol("mca_pml_base_selected_component") else {
        return Err(gap(
            "the queue library is Open MPI's, and the job's MPI is not",
            "Leave --queue-library out, or give the one of the job's MPI.",
        ));
    };
    // `ompi_mpi_state` counts from not initialised, through initialised at 2, to finalized at 5.
    let state = target
        .symbol("ompi_mpi_state")
        .and_then(|state| target.int(state, 0));
    if state.is_some_and(|state| !(2..5).contains(&state)) {
        return Err(not_initialised());
    }
    match target
        .memory
        .string(component + COMPONENT_NAME, 64)
        .as_str()
    {
        "ob1" => Ok(()),
        "" => Err(not_initialised()),
        other => Err(gap(
            format!("Open MPI's pml {other} keeps its queues where no debugger can read them"),
            "Run the job with `--mca pml ob1`.",
        )),
    }
}

fn prepare_types(target: &Target) -> Result<(), Gap> {
    if target.layout(CHECKED_TYPES[0]).is_none() {
        let types = &mut *target.types.borrow_mut();
        let compiled = types.compiled.get_or_insert_with(|| probe::types(target));
        compiled.as_ref().map_err(Gap::clone)?;
        types.known.retain(|_, layout| layout.is_some());
    }
    for name in CHECKED_TYPES {
        if target.layout(name).map(|layout| layout.size) != class_size(target, name) {
            return Err(gap(
                format!(
                    "the types that were found are not those of the running Open MPI ({name} differs)"
                ),
                "Install the headers or debug files of the very build that the job uses.",
            ));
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

fn class_size(target: &Target, name: &str) -> Option<u64> {
    target.word(target.symbol(&format!("{name}_class"))?, CLASS_SIZE)
}

/// A pending entry and its place in the order of posting. The first line of `extra_text` is the
/// only one that is not junk: it has the kind and the address of the request.
fn correct(
    target: &Target,
    [complete, sequence]: [u64; 2],
    entry: &mqs::Operation,
    queue: Queue,
    peers: &Group,
) -> Option<(u64, Operation)> {
    let remark = entry.remark();
    let (kind, digits) = remark.split_once(" 0x")?;
    let request = u64::from_str_radix(digits, 16).ok()?;
    let operation = match (kind, target.int(request, complete)? != 0) {
        // Finished and inactive receives are listed as matched.
        ("Send:" | "Receive:", true) => return None,
        // The actual length is 0 until the transfer is over.
        ("Send:" | "Receive:", false) => Operation {
            bytes: u64::try_from(entry.desired_length).ok(),
            ..generic::operation(entry, queue, peers)?
        },
        // A matched probe has claimed a message, and `MPI_Mrecv` is yet to come.
        (_, true) => generic::matched(entry, queue, peers),
        (_, false) => return None,
    };
    Some((target.word(request, sequence)?, operation))
}
