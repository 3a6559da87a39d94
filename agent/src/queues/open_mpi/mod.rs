//! Open MPI: what its queue library gives, corrected, and what it leaves out.

mod communicators;
mod ob1;
mod probe;

use std::rc::Rc;

use whyhang_protocol::{Gap, Queue};

use self::communicators::Communicators;
use super::draft::{self, Operation};
use super::gap;
use super::host::generic;
use super::host::mqs::{self, Library, Session};
use super::host::target::{Target, inconsistent};
use super::link::Reading;
use crate::memory::Memory;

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
    let [complete, sequence] = (target.offsets(
        "mca_pml_base_request_t",
        ["req_pml_complete", "req_sequence"],
    ))
    .ok_or_else(inconsistent)?;

    session.communicators(|listed| {
        let Some(draft) = communicators.by_library_id(listed.unique_id) else {
            return Ok(());
        };
        for queue in [Queue::Send, Queue::Receive] {
            let mut found: Vec<(Option<u64>, Operation)> = Vec::new();
            session.operations(queue, |entry| {
                // Finished and inactive receives are listed as matched.
                let request =
                    request_address(entry).filter(|&at| target.int(at, complete) == Some(0));
                let order = request.map(|request| target.word(request, sequence));
                found.extend(order.zip(generic::operation(entry, queue, draft.peers())));
            })?;
            found.sort_by_key(|(order, _)| *order);
            draft
                .operations
                .extend(found.into_iter().map(|(_, operation)| operation));
        }
        Ok(())
    })?;
    if session.missed_memory() {
        return Err(inconsistent());
    }

    let unknown_layout = gap(
        "unexpected messages, probes and collective traffic are missing: the layout of this \
         Open MPI's ob1 is not one that whyhang knows",
        "Use Open MPI 4.1 or 5.0, built without --enable-debug.",
    );
    let gaps = match ob1::add_omitted(target, &mut communicators) {
        Some(()) => Vec::new(),
        None => vec![unknown_layout],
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
    match target
        .memory
        .string(component + COMPONENT_NAME, 64)
        .as_str()
    {
        "ob1" => Ok(()),
        "" => Err(gap("the rank is not past MPI_Init", "See its stack.")),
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

/// The one line of `extra_text` that is not junk. Matched probes have another, and are skipped.
fn request_address(entry: &mqs::Operation) -> Option<u64> {
    let remark = entry.remark();
    let digits = (remark.strip_prefix("Send: 0x")).or(remark.strip_prefix("Receive: 0x"))?;
    u64::from_str_radix(digits, 16).ok()
}
