//! `whyhang run`: the user's job, as if whyhang were not there until a report is due.

mod alerts;
mod exit;
mod grace;
mod observer;
mod unrecorded;
mod verdicts;

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{after, never, select};
use nix::sys::signal::Signal;
use whyhang_aggregator::{Detail, Report};
use whyhang_model::{Sampling, Snapshot};
use whyhang_protocol::GpuChoice;

use self::alerts::Alert;
use self::grace::Grace;
use self::observer::{Look, Observer};
use super::job::preparation::Preparation;
use super::job::process::{Change, Ending, Job};
use super::job::signals::Signals;
use crate::commands::cli;
use crate::commands::output::{Output, Stream};
use crate::session::collect::Collector;
use crate::{complain, say};

/// As `timeout` uses it.
const ENDED_BY_US: u8 = 124;
const SIGNAL_GAP: Duration = Duration::from_millis(200);
/// Where the recorder says what moves, two samples are enough.
const QUICK: Sampling = Sampling {
    samples: 2,
    interval: Duration::from_millis(50),
};

/// Why the job is looked at.
enum Reason {
    Timeout,
    /// The signal is held back until the report is out.
    Interrupt(Signal),
    Watcher(Alert),
    /// A deadlock was proven by a look that left the GPUs alone.
    LastLook,
    /// The grace period is over, and the proof must hold once more.
    Confirmation,
    /// The files hold a verdict that is withdrawn.
    Correction,
}

struct Supervisor<'a> {
    options: &'a cli::Run,
    output: Output,
    job: Job,
    observer: Observer,
    /// The first is being served by `look`.
    reasons: VecDeque<Reason>,
    look: Option<Look>,
    interrupted: bool,
    /// What the watcher's latest report said. It does not say the same twice.
    told: Option<String>,
    reported: bool,
    /// Set while the latest report is of a stall, which says nothing of how the job ends.
    stall: Option<Snapshot>,
    /// Set while it stands that the whole job is deadlocked.
    grace: Option<Grace>,
    must_end: bool,
    ending: Option<Ending>,
}

pub fn run(options: &cli::Run) -> Result<ExitCode> {
    let output = Output::new(&options.report, options.look.save.as_deref(), Stream::Error)?;
    let signals = Signals::intercept()?;
    let mut collector = Collector::for_run(&options.hosts);
    let preparation = Preparation::new(&mut collector, options, &[])?;
    let observer = Observer::start(collector, preparation.run.clone(), options)?;
    let job = preparation.start(&signals, true)?;
    supervise(options, output, observer, job, &signals, None)
}

/// Sees a job to its end that a debugger has started and let go.
pub fn take_over(
    options: &cli::Run,
    collector: Collector,
    run: String,
    job: Job,
    signals: &Signals,
) -> Result<ExitCode> {
    let output = Output::new(&options.report, None, Stream::Error)?;
    let observer = Observer::start(collector, Some(run), options)?;
    // A terminal that closes ends the debugger's input first, and sends its SIGHUP only then.
    let dropped = Some(Signal::SIGHUP as i32);
    supervise(options, output, observer, job, signals, dropped)
}

fn supervise(
    options: &cli::Run,
    output: Output,
    observer: Observer,
    job: Job,
    signals: &Signals,
    dropped_signal: Option<i32>,
) -> Result<ExitCode> {
    observer.follow(job.pid());
    let mut alerts = observer.alerts.clone();
    let mut state = Supervisor {
        options,
        output,
        job,
        observer,
        reasons: VecDeque::new(),
        look: None,
        interrupted: false,
        told: None,
        reported: false,
        stall: None,
        grace: None,
        must_end: false,
        ending: None,
    };
    let timeout = options.timeout.map_or(never(), after);
    while state.look.is_some() || (state.ending.is_none() && !state.must_end) {
        select! {
            recv(signals.arrivals) -> number => if Some(number?) != dropped_signal {
                state.receive(number?);
            },
            recv(timeout) -> _ => state.reasons.push_back(Reason::Timeout),
            recv(state.grace.as_ref().map_or(&never(), |grace| &grace.due)) -> _ => {
                state.reasons.push_back(Reason::Confirmation);
            }
            recv(alerts) -> alert => match alert {
                Ok(alert) => state.reasons.push_back(Reason::Watcher(alert)),
                Err(_) => alerts = never(),
            },
            recv(state.look.as_ref().unwrap_or(&never())) -> snapshots => {
                state.conclude(snapshots.context("whyhang's observer is gone").flatten());
            }
        }
        state.start_look();
    }
    let last = state.last_report();
    // Agents must go first: they hold failed ranks, and we may die by the job's signal.
    drop(state.observer);
    match state.ending {
        Some(ending) if !state.must_end => {
            if let Some(last) = &last {
                state
                    .output
                    .deliver_exit(last)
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

impl Supervisor<'_> {
    fn receive(&mut self, number: i32) {
        match Signal::try_from(number) {
            // Whoever asks twice does not want to wait for a report.
            Ok(signal @ (Signal::SIGINT | Signal::SIGTERM)) if self.interrupted => {
                self.look = None;
                for reason in std::mem::take(&mut self.reasons) {
                    self.follow_up(&reason);
                    // srun counts them, and two that are pending together are one.
                    std::thread::sleep(SIGNAL_GAP);
                }
                self.forward(signal);
            }
            Ok(signal @ (Signal::SIGINT | Signal::SIGTERM)) => {
                (self.interrupted, self.grace) = (true, None);
                self.reasons.push_back(Reason::Interrupt(signal));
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

    fn start_look(&mut self) {
        while let Some(Reason::Watcher(Alert::Moved)) = self.reasons.front() {
            self.reasons.pop_front();
            self.withdraw("the job has moved, and runs on");
        }
        let is_free = self.look.is_none() && self.ending.is_none() && !self.must_end;
        let Some(reason) = self.reasons.front().filter(|_| is_free) else {
            return;
        };
        let mut plan = self.options.look.plan();
        match reason {
            Reason::Timeout => say("the job has reached its --timeout; reporting, then ending it"),
            Reason::Interrupt(_)
            | Reason::Watcher(Alert::NoProgress | Alert::NoProgressInStacks | Alert::Moved) => {}
            Reason::Watcher(Alert::Failure) => {
                plan.sampling = Sampling {
                    samples: 1,
                    ..QUICK
                }
            }
            Reason::Watcher(Alert::AllWait)
            | Reason::LastLook
            | Reason::Confirmation
            | Reason::Correction => plan.sampling = QUICK,
        }
        plan.gpus = match reason {
            Reason::Timeout | Reason::Watcher(Alert::Failure) => plan.gpus.max(GpuChoice::Amd),
            // Most of these looks bring no report.
            Reason::Watcher(Alert::AllWait) | Reason::Confirmation | Reason::Correction => {
                GpuChoice::None
            }
            Reason::LastLook => self.last_gpus(),
            _ => plan.gpus,
        };
        self.look = Some(self.observer.look(plan));
    }

    fn conclude(&mut self, snapshots: Result<Vec<Snapshot>>) {
        self.look = None;
        let Some(reason) = self.reasons.pop_front() else {
            return;
        };
        match (snapshots, &reason) {
            (snapshots, Reason::Confirmation) => self.confirm(&snapshots.unwrap_or_default()),
            (snapshots, Reason::Correction) => {
                // The job's end is still to be written.
                let _ = snapshots.map(|snapshots| self.output.deliver_all(&snapshots));
            }
            (Ok(snapshots), Reason::Watcher(Alert::AllWait)) if self.wants_gpus(&snapshots) => {
                self.reasons.push_front(Reason::LastLook);
            }
            (Ok(snapshots), Reason::Watcher(alert)) => self.judge(&snapshots, alert),
            (Ok(snapshots), Reason::LastLook) => self.judge(&snapshots, &Alert::AllWait),
            (Ok(snapshots), _) => self.deliver(&snapshots),
            // The user has not asked, and the job may simply have ended.
            (Err(_), Reason::Watcher(Alert::AllWait)) => {}
            (Err(error), _) => complain(&error),
        }
        self.follow_up(&reason);
    }

    fn follow_up(&mut self, reason: &Reason) {
        match reason {
            Reason::Timeout => self.must_end = true,
            Reason::Interrupt(signal) => {
                self.observer.release();
                self.forward(*signal);
            }
            Reason::Watcher(Alert::Failure) => self.observer.release(),
            _ => {}
        }
    }

    /// Unasked, GPUs are read only where the job is about to be ended.
    fn last_gpus(&self) -> GpuChoice {
        let unasked = if self.options.keep {
            GpuChoice::None
        } else {
            GpuChoice::Amd
        };
        self.options.look.plan().gpus.max(unasked)
    }

    fn wants_gpus(&self, snapshots: &[Snapshot]) -> bool {
        let choice = self.last_gpus();
        let has_gpus = |snapshot: &Snapshot| {
            snapshot.symbols.modules.values().any(|module| {
                choice == GpuChoice::Amd && whyhang_gpu::is_amds_runtime(module.name())
            })
        };
        let is_hopeless = |snapshot| Report::new(snapshot, Detail::Program).is_wholly_deadlocked();
        self.grace.is_none()
            && (choice == GpuChoice::All || snapshots.iter().any(has_gpus))
            && snapshots.iter().all(is_hopeless)
    }
}
