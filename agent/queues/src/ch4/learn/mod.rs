//! Learning a build's offsets from one small job, and trying them on another.

mod calls;
mod communicators;
mod expected;
mod lists;
mod objects;
mod search;
mod traffic;
mod trial;

use std::sync::mpsc;
use std::thread;

use whyhang_model::gap::CalibrationProblem;
use whyhang_target::memory::Memory;

use self::lists::{ListLearner, Neighbour};
use self::search::{Result, Subject};
use self::trial::Trial;
use super::layout::Ch4Layout;
use super::netmod::NetmodLayout;
use crate::calibration::{CalibrationJob, JobSetup, not_found};

/// Ranks 0 and 2 share a node. The first side's order is irregular, so that it needs a table.
const SIDES: [&[u32]; 2] = [&[3, 2, 0], &[1]];
const NODES: usize = 2;
const MAX_VERSION_BYTES: usize = 8192;

pub fn other_device() -> CalibrationProblem {
    not_found("ch4")
}

pub fn calibrate(setup: &JobSetup) -> Result<Ch4Layout> {
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        // Most of the time goes into starting the jobs, so the second does not wait for the first.
        let trial = scope.spawn(move || {
            let trial = Trial::start(setup)?;
            let layout = receiver.recv().or(Err(CalibrationProblem::FailedTrial))?;
            trial.run(layout)
        });
        let learned = learn(setup).map(move |layout| sender.send(layout).is_ok());
        let tried = (trial.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        learned.and(tried)
    })
}

fn learn(setup: &JobSetup) -> Result<Ch4Layout> {
    let size = SIDES.concat().len();
    let job = &mut CalibrationJob::start(setup, size, NODES)?;
    let subjects = (0..size).map(|rank| Subject::of(job, rank));
    let subjects = subjects.collect::<Result<Vec<_>>>()?;
    let subject = &subjects[0];
    let version = calls::version(job, 0, MAX_VERSION_BYTES)?;
    let version = subject.space.memory.string(version, MAX_VERSION_BYTES);
    if (version.lines()).any(|line| line.contains("Device:") && !line.contains("ch4")) {
        return Err(other_device());
    }

    let made = calls::split_and_join(job, SIDES)?;
    let datatype = calls::strided_type(job, 0, 29)?;
    let variables = subject.variables()?;
    let communicators = communicators::learn(&subjects, &variables, SIDES, &made)?;
    let world = communicators.built_in;
    let built_in = [world, world + u64::from(communicators.pool.object_size)];
    let process = objects::process(
        job,
        &subjects,
        &variables,
        (built_in, (size / NODES) as i32),
    )?;
    let datatypes = objects::datatypes(subject, &variables, datatype)?;
    let requests = objects::requests(job, subject)?;

    let mut lists = ListLearner {
        job,
        subject,
        communicators: &communicators,
        requests: &requests.pool,
        datatype,
    };
    let active_messages = lists.active_messages(Neighbour {
        world_rank: 2,
        rank: 1,
        our_rank: 2,
        our_handle: made[0][0],
        its_handle: made[0][2],
    })?;
    let posted = active_messages.as_ref().map(|it| it.posted);
    let own_lists = lists.own_lists(posted)?;
    let has_shared_memory = (active_messages.as_ref()).is_some_and(|it| it.partner.is_some());
    let traffic = Some(traffic::learn(job, &subjects)?);
    let netmod = match NetmodLayout::learn(job) {
        Err(CalibrationProblem::NotFound { .. }) if has_shared_memory => None,
        result => Some(result?),
    };
    Ok(Ch4Layout {
        process,
        communicators,
        requests,
        datatypes,
        own_lists,
        active_messages,
        netmod,
        traffic,
    })
}
