//! The second job, which a recipe must read exactly before it is used.

use whyhang_model::gap::CalibrationProblem;
use whyhang_model::{Queue, Tag};

use super::{PmlUcxLayout, signed_tag};
use crate::calibration::{CalibrationJob, Comm, JobSetup, Source};

/// More than one chunk of UCX's pool holds.
const RECEIVES: u32 = 200;
/// The world, `MPI_COMM_SELF` and `MPI_COMM_NULL` come before it in the table.
const FIRST_FREE_CONTEXT: u32 = 3;
const MAX_TAG: i32 = (1 << 23) - 1;
const RENDEZVOUS_BYTES: u32 = 100_000;

/// The queue, context, source, tag and length, and whether it holds its sender.
type Entry = (Queue, u32, Option<u32>, Tag, u64, bool);

pub fn run(layout: &PmlUcxLayout, setup: &JobSetup) -> Result<(), CalibrationProblem> {
    let setup = setup.with("UCX_RNDV_THRESH", &RENDEZVOUS_BYTES.to_string());
    let mut job = CalibrationJob::start(&setup, 1, 1)?;
    let mut comms = vec![(Comm::World, 0)];
    for context in FIRST_FREE_CONTEXT..FIRST_FREE_CONTEXT + 2 {
        let made = job.split(|_| (Comm::World, 0, 0))?;
        comms.extend(made.first().map(|&comm| (comm, context)));
    }
    let require = |job: &CalibrationJob, expected: &[Entry]| {
        let (space, library) = (job.space(0)?, job.library(0)?);
        let entries = layout.entries(&space, &library, &space.memory);
        let entries = entries.map_err(|_| CalibrationProblem::FailedTrial)?;
        let found = entries.iter().map(|(envelope, it)| {
            let (context, source, tag) = (envelope.context, envelope.source, signed_tag(envelope));
            (!it.matched).then_some((it.queue, context, source, tag, it.bytes, it.holds_sender))
        });
        let held = expected.iter().filter(|&&(.., holds_sender)| holds_sender);
        let sends = layout.pending_sends(&space, &library, &space.memory);
        let is_exact =
            found.eq(expected.iter().copied().map(Some)) && sends == Ok(held.count() as u32);
        is_exact
            .then_some(())
            .ok_or(CalibrationProblem::FailedTrial)
    };
    require(&job, &[])?;

    // Whole, synchronous, in fragments, and only offered. No receive below asks for the world.
    let mut unexpected = Vec::new();
    let lengths = [0, 11, RENDEZVOUS_BYTES / 2, RENDEZVOUS_BYTES * 2];
    for (tag, bytes) in (MAX_TAG - 3..).zip(lengths) {
        let is_synchronous = bytes == 11;
        match is_synchronous {
            true => job.issend(0, (0, tag, Comm::World), bytes)?,
            false => job.isend(0, (0, tag, Comm::World), bytes)?,
        };
        job.await_arrival(0, (Source::Rank(0), Tag::Value(tag), Comm::World))?;
        let (tag, holds) = (Tag::Value(tag), is_synchronous || bytes > RENDEZVOUS_BYTES);
        unexpected.push((Queue::Unexpected, 0, Some(0), tag, bytes.into(), holds));
    }

    // Cancelled receives leave requests behind that still look pending.
    let (mut receives, mut requests) = (Vec::new(), Vec::new());
    for (index, &(comm, context)) in (0..RECEIVES).zip(comms[1..].iter().cycle()) {
        let (from, source) = match index % 5 {
            0 => (Source::Any, None),
            _ => (Source::Rank(0), Some(0)),
        };
        let tag = match index % 7 {
            0 => Tag::Any,
            _ => Tag::Value((index % 31).cast_signed() * (MAX_TAG / 30)),
        };
        requests.push(job.irecv(0, (from, tag, comm), index)?);
        receives.push((Queue::Receive, context, source, tag, index.into(), false));
        if index % 4 == 3 {
            let cancelled = index as usize * 13 % requests.len();
            job.cancel(0, requests.remove(cancelled))?;
            receives.remove(cancelled);
        }
    }
    require(&job, &[receives, unexpected.clone()].concat())?;
    for request in requests {
        job.cancel(0, request)?;
    }
    require(&job, &unexpected)
}
