//! Learning a [`WorkerLayout`] from receives and messages with known lengths.

use std::collections::BTreeMap;
use std::ops::Range;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::gap::CalibrationProblem;
use whyhang_model::{Queue, Tag};
use whyhang_target::memory::{Memory, PAGE};

use super::TaggedEntry;
use super::expected::walk_queue;
use super::fields::{unsigned, word};
use super::layout::{WorkerLayout, descriptor, pool, queue, request, tag_match};
use super::pool::requests;
use crate::calibration::{CalibrationJob, Comm, Request, Source, not_found};

/// Each is several times what any release has.
const MAX_WORKER_OFFSET: usize = 4096;
const MAX_REQUEST_BYTES: u64 = 1024;
const MAX_POOL_DATA_BYTES: u64 = 256;
/// MPICH has 4 MB of static data.
const MAX_VARIABLE_BYTES: u64 = 1 << 30;

const TAG: i32 = 0x2b67;
const RECEIVE_BYTES: [u32; 3] = [1237, 2341, 3457];
/// A short message, a synchronous one, and one that no transport sends in one piece.
const MESSAGE_BYTES: [u32; 3] = [37, 53, 300_007];

pub struct LearnedWorker {
    pub layout: WorkerLayout,
    /// The address of the library's variable that points to the worker.
    pub variable: u64,
    pub worker: u64,
    /// The bits of UCX's tag that the library leaves out for `MPI_ANY_SOURCE`.
    pub source_bits: u64,
}

/// Learns from rank 0 of `job`, to which `peer` sends through UCX. None if none of the `variables`
/// of that rank points to a worker. Nothing is pending before, and nothing after.
pub fn learn(
    job: &mut CalibrationJob,
    peer: u32,
    variables: Range<u64>,
) -> Result<Option<LearnedWorker>, CalibrationProblem> {
    let space = job.space(0)?;
    let candidates = candidates(&space, variables);
    if candidates.is_empty() {
        return Ok(None);
    }
    // All three have a wildcard, and so lie on one queue.
    let envelopes = [
        (Source::Rank(peer), Tag::Any, Comm::World),
        (Source::Any, Tag::Any, Comm::World),
        (Source::Any, Tag::Value(TAG), Comm::World),
    ];
    let mut requests = Vec::new();
    for (envelope, bytes) in envelopes.into_iter().zip(RECEIVE_BYTES) {
        requests.push(job.irecv(0, envelope, bytes)?);
    }
    let mut found = (candidates.iter()).filter_map(|it| from_receives(&space.memory, it));
    let mut learned = found.next().ok_or_else(|| not_found("ucp_request_t"))?;
    for request in requests {
        job.cancel(0, request)?;
    }

    let sends = send_messages(job, peer)?;
    let layouts = descriptor::SIZES.map(|descriptor_size| WorkerLayout {
        descriptor_size,
        ..learned.layout
    });
    let shows_messages = |layout: &WorkerLayout| {
        (layout.read(&space.memory, learned.worker)).is_ok_and(|entries| are_the_messages(&entries))
    };
    learned.layout =
        (layouts.into_iter().find(shows_messages)).ok_or_else(|| not_found("ucp_recv_desc_t"))?;
    receive_messages(job, peer, sends)?;
    Ok(Some(learned))
}

/// A pointer to something that has the shape of a `ucp_tag_match_t` not far after it.
struct Candidate {
    variable: u64,
    worker: u64,
    tag_match: u64,
}

fn candidates(space: &AddressSpace, variables: Range<u64>) -> Vec<Candidate> {
    let mut pointers = BTreeMap::new();
    let first = variables.start.next_multiple_of(8);
    let end = (variables.end).min(first.saturating_add(MAX_VARIABLE_BYTES));
    for start in (first..end).step_by(64 * PAGE as usize) {
        let length = (end - start).min(64 * PAGE);
        let bytes = space.memory.bytes(start, length as usize);
        for (variable, value) in (start..).step_by(8).zip(bytes.as_chunks().0) {
            let value = u64::from_le_bytes(*value);
            let is_on_heap = || space.maps.find(value).is_some_and(|it| it.file.is_none());
            if value != 0 && !variables.contains(&value) && is_on_heap() {
                pointers.entry(value).or_insert(variable);
            }
        }
    }
    let mut found = Vec::new();
    for (worker, variable) in pointers {
        let bytes = space.memory.bytes(worker, MAX_WORKER_OFFSET);
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)));
        let windows = words.windows(tag_match::SIZE as usize / 8);
        for (tag_match, window) in (0..).step_by(8).zip(windows) {
            let field = |offset: u64| window[offset as usize / 8];
            let is_empty_queue = |at| field(at + queue::TAIL) == worker + tag_match + at;
            if field(tag_match::OFFLOAD_THRESHOLD) == u64::MAX
                && is_empty_queue(tag_match::OFFLOADED_SENDS)
                && is_empty_queue(tag_match::WILDCARD_QUEUE)
            {
                found.push(Candidate {
                    variable,
                    worker,
                    tag_match,
                });
            }
        }
    }
    found
}

/// All of the layout but the size of a descriptor, if the candidate has the three receives.
fn from_receives(memory: &impl Memory, candidate: &Candidate) -> Option<LearnedWorker> {
    let (worker, matching) = (candidate.worker, candidate.worker + candidate.tag_match);
    let mut links = Vec::new();
    walk_queue(memory, matching + tag_match::WILDCARD_QUEUE, &mut links).ok()?;
    let links: [u64; 3] = links.try_into().ok()?;
    let offsets = |limit: u64| (0..limit).step_by(8);

    // Before each request stands the address of its pool, which lies inside the worker.
    let (receive_link, pool) = offsets(MAX_REQUEST_BYTES).find_map(|offset| {
        let addresses = links.map(|link| link.wrapping_sub(offset));
        let pools = addresses.map(|at| memory.word(at.wrapping_sub(pool::ELEMENT_HEADER)));
        let pool = pools[0].filter(|pool| (worker + 1..matching).contains(pool))?;
        let flags = unsigned(memory, addresses[0], request::FLAGS).ok()?;
        (pools == [Some(pool); 3] && request::is_pending_receive(flags)).then_some((offset, pool))
    })?;
    let addresses = links.map(|link| link.wrapping_sub(receive_link));
    let offset_of = |values: [u64; 3]| {
        let read = |offset| addresses.map(|at| word(memory, at, offset));
        offsets(MAX_REQUEST_BYTES).find(|&offset| read(offset) == values.map(Ok))
    };
    // A variable may also point to whatever lies just before the worker. Requests point to its start.
    let receive_worker = offset_of([worker; 3])?;
    let posted = word(memory, matching, tag_match::SEQUENCE).ok()?;
    let sequence = offset_of([3, 2, 1].map(|ago| posted.wrapping_sub(ago)))?;
    let partial = WorkerLayout {
        tag_match: candidate.tag_match,
        request_pool: pool - worker,
        pool_chunks: 0,
        receive_link,
        receive_worker,
        receive_tag: sequence.checked_sub(request::SEQUENCE)?,
        receive_length: offset_of(RECEIVE_BYTES.map(u64::from))?,
        descriptor_size: 0,
    };
    let mut layouts = offsets(MAX_POOL_DATA_BYTES).map(|pool_chunks| WorkerLayout {
        pool_chunks,
        ..partial
    });
    let layout = layouts.find(|layout| {
        requests(memory, layout, worker, request::is_pending_receive).is_ok_and(|found| {
            found.len() == addresses.len() && addresses.iter().all(|at| found.contains(at))
        })
    })?;
    let [from_peer, from_any, _] = layout.read(memory, worker).ok()?.try_into().ok()?;
    Some(LearnedWorker {
        layout,
        variable: candidate.variable,
        worker,
        source_bits: from_peer.mask ^ from_any.mask,
    })
}

fn send_messages(job: &mut CalibrationJob, peer: u32) -> Result<[Request; 3], CalibrationProblem> {
    let (sender, envelope) = (peer as usize, |tag| (0, tag, Comm::World));
    let [short, synchronous, long] = MESSAGE_BYTES;
    let sends = [
        job.isend(sender, envelope(TAG), short)?,
        job.issend(sender, envelope(TAG), synchronous)?,
        job.isend(sender, envelope(TAG + 1), long)?,
    ];
    job.await_arrival(0, (Source::Rank(peer), Tag::Value(TAG + 1), Comm::World))?;
    Ok(sends)
}

fn are_the_messages(entries: &[TaggedEntry]) -> bool {
    let [short, synchronous, long] = entries else {
        return false;
    };
    entries.iter().all(|it| it.queue == Queue::Unexpected)
        && [short, synchronous, long].map(|it| it.bytes) == MESSAGE_BYTES.map(u64::from)
        && (!short.holds_sender && synchronous.holds_sender)
        && (short.tag == synchronous.tag && short.tag != long.tag)
}

fn receive_messages(
    job: &mut CalibrationJob,
    peer: u32,
    sends: [Request; 3],
) -> Result<(), CalibrationProblem> {
    let mut pending = Vec::from_iter(sends.map(|request| (peer as usize, request)));
    for bytes in MESSAGE_BYTES {
        let envelope = (Source::Rank(peer), Tag::Any, Comm::World);
        pending.push((0, job.irecv(0, envelope, bytes)?));
    }
    while !pending.is_empty() {
        let (rank, request) = pending.remove(0);
        if !job.test(rank, request)? {
            pending.push((rank, request));
        }
    }
    Ok(())
}
