//! `whyhang run`: the user's job, as if whyhang were not there until a report is due.

mod job;
mod signals;
mod terminal;

use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use crossbeam_channel::{Receiver, after, bounded, never, select};
use nix::sys::signal::Signal;
use whyhang_protocol::{JobChoice, Plan, Snapshot};

use self::job::{Change, Job};
use self::signals::Signals;
use crate::output::{Output, Stream};
use crate::{cli, collect, complain, say};

/// As `timeout` uses it.
const ENDED_BY_US: u8 = 124;

/// What follows the report that is being made.
#[derive(Clone, Copy)]
enum Then {
    Forward(Signal),
    EndJob,
}

pub fn run(options: &cli::Run) -> Result<ExitCode> {
    let output = Output::new(&options.report, options.look.save.as_deref(), Stream::Error)?;
    let signals = Signals::intercept()?;
    let mut job = Job::start(&options.command, &signals)?;
    let mut timeout = options.timeout.map_or(never(), after);
    let (mut report, mut then, mut reported) = (never(), None, false);
    let deliver = |snapshot: Result<Snapshot>| {
        let result = snapshot.and_then(|snapshot| output.deliver(&snapshot));
        result.unwrap_or_else(|error| complain(&error));
    };

    let ending = loop {
        let mut due = None;
        select! {
            recv(signals.arrivals) -> signal => match signal? {
                Signal::SIGCHLD => match job.poll() {
                    Some(Change::Ended(ending)) => break ending,
                    Some(Change::WantsTerminal) => job.lend_terminal(),
                    None => {}
                },
                signal @ (Signal::SIGINT | Signal::SIGTERM) if !reported => {
                    due = Some(Then::Forward(signal));
                }
                // Whoever asks twice does not want to wait for a report.
                signal @ (Signal::SIGINT | Signal::SIGTERM) => {
                    if let Some(Then::Forward(first)) = then.take_if(|t| matches!(t, Then::Forward(_))) {
                        job.forward(first);
                    }
                    job.forward(signal);
                }
                Signal::SIGTSTP => job.suspend_with_us(),
                signal => job.forward(signal),
            },
            recv(timeout) -> _ => {
                timeout = never();
                say("the job has reached its --timeout; reporting, then ending it");
                due = Some(Then::EndJob);
            },
            recv(report) -> snapshot => {
                report = never();
                deliver(snapshot?);
                match then.take() {
                    Some(Then::Forward(signal)) => job.forward(signal),
                    Some(Then::EndJob) => {
                        job.end();
                        return Ok(ExitCode::from(ENDED_BY_US));
                    }
                    None => {}
                }
            },
        }
        if due.is_some() && std::mem::replace(&mut then, due).is_none() {
            (report, reported) = (look_at(&job, options.look.plan()), true);
        }
    };

    // The job may have ended while it was being looked at; what was seen still counts.
    match then.and_then(|_| report.recv().ok()) {
        Some(Ok(snapshot)) => deliver(Ok(snapshot)),
        None if reported => {}
        _ => output
            .deliver_finished()
            .unwrap_or_else(|error| complain(&error)),
    }
    Ok(ending.imitate())
}

/// On a thread of its own, so that signals go on being forwarded.
fn look_at(job: &Job, plan: Plan) -> Receiver<Result<Snapshot>> {
    let (sender, receiver) = bounded(1);
    let (choice, failure) = (JobChoice::StartedBy(job.pid()), sender.clone());
    let look = move || drop(sender.send(collect::snapshot(choice, plan)));
    if let Err(error) = thread::Builder::new().spawn(look) {
        let _ = failure.send(Err(error.into()));
    }
    receiver
}
