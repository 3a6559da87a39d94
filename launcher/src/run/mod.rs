//! `whyhang run`: the user's job, as if whyhang were not there until a report is due.

mod job;
mod signals;
mod terminal;

use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use crossbeam_channel::{Receiver, after, bounded, never, select};
use nix::sys::signal::Signal;
use whyhang_protocol::{Plan, Snapshot};

use self::job::{Change, Ending, Job};
use self::signals::Signals;
use crate::output::{Output, Stream};
use crate::{cli, collect, complain, say};

/// As `timeout` uses it.
const ENDED_BY_US: u8 = 124;

struct Supervisor {
    job: Job,
    plan: Plan,
    /// The report that is being made, on a thread of its own so that signals go on being served.
    report: Option<Receiver<Result<Vec<Snapshot>>>>,
    /// A request to end, held back until that report is out.
    held_back: Option<Signal>,
    interrupted: bool,
    timed_out: bool,
    ending: Option<Ending>,
}

pub fn run(options: &cli::Run) -> Result<ExitCode> {
    let output = Output::new(&options.report, options.look.save.as_deref(), Stream::Error)?;
    let signals = Signals::intercept()?;
    let mut state = Supervisor {
        job: Job::start(&options.command, &signals)?,
        plan: options.look.plan(),
        report: None,
        held_back: None,
        interrupted: false,
        timed_out: false,
        ending: None,
    };
    let (timeout, mut reported) = (options.timeout.map_or(never(), after), false);
    while state.report.is_some() || (state.ending.is_none() && !state.timed_out) {
        select! {
            recv(signals.arrivals) -> number => state.receive(number?),
            recv(timeout) -> _ => {
                say("the job has reached its --timeout; reporting, then ending it");
                state.timed_out = true;
                state.start_report();
            },
            recv(state.report.as_ref().unwrap_or(&never())) -> snapshots => {
                let delivered = snapshots?.and_then(|all| output.deliver_all(&all));
                reported |= delivered.inspect_err(complain).is_ok();
                state.finish_report();
            },
        }
    }
    match state.ending {
        Some(ending) if !state.timed_out => {
            if !reported {
                output
                    .deliver_finished()
                    .unwrap_or_else(|error| complain(&error));
            }
            Ok(ending.imitate())
        }
        _ => {
            state.job.end();
            Ok(ExitCode::from(ENDED_BY_US))
        }
    }
}

impl Supervisor {
    fn receive(&mut self, number: i32) {
        match Signal::try_from(number) {
            // Whoever asks twice does not want to wait for a report.
            Ok(signal @ (Signal::SIGINT | Signal::SIGTERM)) if self.interrupted => {
                self.finish_report();
                self.forward(signal);
            }
            Ok(signal @ (Signal::SIGINT | Signal::SIGTERM)) => {
                (self.interrupted, self.held_back) = (true, Some(signal));
                self.start_report();
            }
            // Its pid may be another process's by now.
            _ if self.ending.is_some() => {}
            Ok(Signal::SIGCHLD) => match self.job.poll() {
                Some(Change::Ended(ending)) => self.ending = Some(ending),
                Some(Change::WantsTerminal) => self.job.lend_terminal(),
                None => {}
            },
            Ok(Signal::SIGTSTP) => self.job.suspend_with_us(),
            Ok(signal) => self.forward(signal),
            Err(_) => self.job.forward_number(number),
        }
    }

    fn forward(&self, signal: Signal) {
        if self.ending.is_none() {
            self.job.forward(signal);
        }
    }

    fn start_report(&mut self) {
        let (pid, plan) = (self.job.pid(), self.plan.clone());
        self.report.get_or_insert_with(|| {
            let (sender, receiver) = bounded(1);
            let failure = sender.clone();
            let look = move || drop(sender.send(collect::all_started_by(pid, &plan)));
            if let Err(error) = thread::Builder::new().spawn(look) {
                let _ = failure.send(Err(error.into()));
            }
            receiver
        });
    }

    fn finish_report(&mut self) {
        self.report = None;
        if let Some(signal) = self.held_back.take() {
            self.forward(signal);
        }
    }
}
