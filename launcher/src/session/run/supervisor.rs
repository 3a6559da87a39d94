//! The loop of a run: it passes signals on, has snapshots taken, and acts on them.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{after, never, select};
use nix::sys::signal::Signal;
use whyhang_model::{Sampling, Snapshot};
use whyhang_protocol::GpuChoice;

use super::alerts::Alert;
use super::observer::{Observer, PendingSnapshots, WithCheck};
use super::reporting::{Confirmation, Reporter, are_all_deadlocked};
use super::{Diagnosed, ReportSink, RunEnd, RunOptions, RunOutcome};
use crate::session::Sink;
use crate::session::job::process::{JobChange, JobEnd, JobProcess};
use crate::session::job::signals::{ENDINGS, Signals};
use crate::session::traces::CheckedRun;

const SIGNAL_GAP: Duration = Duration::from_millis(200);
/// Where the recorder says what moves, two samples are enough.
const QUICK: Sampling = Sampling {
    samples: 2,
    interval: Duration::from_millis(50),
};

/// Why a snapshot is taken.
#[derive(Debug)]
enum Occasion {
    Timeout,
    /// The signal is held back until the report is out.
    Interrupt(Signal),
    Watcher(Alert),
    /// A deadlock was proven by a snapshot that left the GPUs alone.
    ProofWithGpus,
    /// The grace period is over, and the proof must hold once more.
    Confirmation,
    /// The files hold a verdict that is withdrawn.
    Correction,
}

pub struct Supervisor<'a> {
    options: &'a RunOptions,
    sink: &'a dyn Sink,
    reporter: Reporter<'a>,
    job: JobProcess,
    observer: Observer,
    /// The first is being served by `pending`.
    occasions: VecDeque<Occasion>,
    pending: Option<PendingSnapshots>,
    interrupted: bool,
    must_end: bool,
    ending: Option<JobEnd>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        options: &'a RunOptions,
        sink: &'a dyn Sink,
        reports: &'a dyn ReportSink,
        observer: Observer,
        job: JobProcess,
    ) -> Self {
        Self {
            options,
            sink,
            reporter: Reporter::new(options, sink, reports, job.pid()),
            job,
            observer,
            occasions: VecDeque::new(),
            pending: None,
            interrupted: false,
            must_end: false,
            ending: None,
        }
    }

    pub fn run(mut self, signals: &Signals, ignored_signal: Option<i32>) -> Result<RunEnd> {
        self.observer.follow(self.job.pid());
        let mut alerts = self.observer.alerts.clone();
        let timeout = self.options.timeout.map_or(never(), after);
        while self.pending.is_some() || (self.ending.is_none() && !self.must_end) {
            select! {
                recv(signals.arrivals) -> number => if Some(number?) != ignored_signal {
                    self.receive(number?);
                },
                recv(timeout) -> _ => self.occasions.push_back(Occasion::Timeout),
                recv(self.reporter.grace.as_ref().map_or(&never(), |grace| &grace.due)) -> _ => {
                    self.occasions.push_back(Occasion::Confirmation);
                }
                recv(alerts) -> alert => match alert {
                    Ok(Alert::Repetition) if self.reporter.has_reported_livelock => {}
                    Ok(alert) => self.occasions.push_back(Occasion::Watcher(alert)),
                    Err(_) => alerts = never(),
                },
                recv(self.pending.as_ref().unwrap_or(&never())) -> snapshots => {
                    self.conclude(snapshots.context("whyhang's observer is gone").flatten());
                }
            }
            self.request_snapshots();
        }
        let wants_ends = self.ending.is_some() && self.reporter.has_more_to_say();
        // A script may go on after a crash that was reported, and end well.
        let has_succeeded = (self.ending.as_ref()).is_some_and(|it| it.status().number() == 0);
        let wants_check = self.options.is_trial && !self.interrupted
            || !self.must_end && (wants_ends || has_succeeded);
        let is_traced = self.options.job.trace.is_some();
        let (checked, signal) = match is_traced && wants_check {
            true => self.await_check(signals),
            false => (None, None),
        };
        let ends = (wants_ends && signal.is_none()).then(|| self.observer.ends());
        // Agents must go first: they hold failed ranks, and we may die by the job's signal.
        drop(self.observer);
        let exit = self.ending.as_ref().zip(ends).and_then(|(ending, ends)| {
            let snapshot = super::exit::snapshot(ending.status(), ends);
            self.reporter.report_exit(snapshot, !self.must_end)
        });
        let outcome = match self.ending {
            Some(ending) if !self.must_end => {
                tracing::debug!(status = ?ending.status(), "the job has ended");
                RunOutcome::Ended(ending)
            }
            _ => {
                tracing::debug!("ending the job");
                self.job.end();
                RunOutcome::Killed
            }
        };
        Ok(RunEnd {
            outcome: signal.map_or(outcome, RunOutcome::Signalled),
            was_interrupted: self.interrupted || signal.is_some(),
            exit,
            checked,
        })
    }

    /// What the traces show, or else the signal that has told whyhang to end.
    fn await_check(&self, signals: &Signals) -> (Option<CheckedRun>, Option<Signal>) {
        let pending = self.observer.check_traces();
        loop {
            select! {
                recv(pending) -> run => {
                    return (Some(run.unwrap_or_else(|_| CheckedRun::of_nothing())), None);
                }
                recv(signals.arrivals) -> number => {
                    let signal = Signal::try_from(number.unwrap_or(Signal::SIGTERM as i32)).ok();
                    if signal.is_some_and(|it| it == Signal::SIGINT || ENDINGS.contains(&it)) {
                        return (None, signal);
                    }
                }
            }
        }
    }

    fn receive(&mut self, number: i32) {
        match Signal::try_from(number) {
            // Whoever asks twice does not want to wait for a report.
            Ok(signal @ (Signal::SIGINT | Signal::SIGTERM)) if self.interrupted => {
                self.pending = None;
                for occasion in std::mem::take(&mut self.occasions) {
                    self.follow_up(&occasion);
                    // A launcher may count them, and two that are pending together are one.
                    std::thread::sleep(SIGNAL_GAP);
                }
                self.forward(signal);
            }
            Ok(signal @ (Signal::SIGINT | Signal::SIGTERM)) => {
                (self.interrupted, self.reporter.grace) = (true, None);
                self.occasions.push_back(Occasion::Interrupt(signal));
            }
            // Its pid may be another process's by now.
            _ if self.ending.is_some() => {}
            Ok(Signal::SIGCHLD) => match self.job.poll() {
                Some(JobChange::Ended(ending)) => self.ending = Some(ending),
                Some(JobChange::WantsTerminal) => self.job.lend_terminal(),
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

    fn request_snapshots(&mut self) {
        while let Some(Occasion::Watcher(Alert::Moved)) = self.occasions.front() {
            self.occasions.pop_front();
            self.withdraw("the job has moved, and runs on");
        }
        let is_free = self.pending.is_none() && self.ending.is_none() && !self.must_end;
        let Some(occasion) = self.occasions.front().filter(|_| is_free) else {
            return;
        };
        let mut plan = self.options.plan.clone();
        match occasion {
            Occasion::Timeout => {
                self.sink
                    .say("the job has reached its --timeout; reporting, then ending it");
            }
            Occasion::Interrupt(_)
            | Occasion::Watcher(Alert::NoProgress | Alert::NoProgressInStacks | Alert::Moved) => {}
            Occasion::Watcher(Alert::Failure) => {
                plan.sampling = Sampling {
                    samples: 1,
                    ..QUICK
                }
            }
            Occasion::Watcher(Alert::AllWait | Alert::Repetition)
            | Occasion::ProofWithGpus
            | Occasion::Confirmation
            | Occasion::Correction => plan.sampling = QUICK,
        }
        plan.gpus = match occasion {
            Occasion::Timeout | Occasion::Watcher(Alert::Failure) => plan.gpus.max(GpuChoice::Amd),
            // Most of these snapshots bring no report.
            Occasion::Watcher(Alert::AllWait | Alert::Repetition)
            | Occasion::Confirmation
            | Occasion::Correction => GpuChoice::None,
            Occasion::ProofWithGpus => self.gpus_for_proof(),
            _ => plan.gpus,
        };
        tracing::debug!(?occasion, gpus = ?plan.gpus, "taking a snapshot");
        let with_check = match occasion {
            _ if self.options.is_trial => WithCheck::Never,
            Occasion::Confirmation | Occasion::Watcher(Alert::Repetition) => WithCheck::Never,
            Occasion::Watcher(Alert::AllWait | Alert::Failure) => WithCheck::IfFailed,
            _ => WithCheck::Always,
        };
        self.pending = Some(self.observer.take_snapshots(plan, with_check));
    }

    fn conclude(&mut self, snapshots: Result<Vec<Snapshot>>) {
        self.pending = None;
        let Some(occasion) = self.occasions.pop_front() else {
            return;
        };
        let jobs = snapshots.as_ref().map(|all| self.reporter.diagnose(all));
        if let Err(error) = jobs {
            tracing::debug!(?occasion, "the snapshot has failed: {error:#}");
        }
        match (jobs, &occasion) {
            (jobs, Occasion::Confirmation) => self.confirm(&jobs.unwrap_or_default()),
            (Ok(jobs), Occasion::Correction) => self.reporter.correct_files(&jobs),
            (Ok(jobs), Occasion::Watcher(Alert::AllWait)) if self.wants_gpus(&jobs) => {
                self.occasions.push_front(Occasion::ProofWithGpus);
            }
            // The user's own request brings the report.
            (Ok(_), Occasion::Watcher(_) | Occasion::ProofWithGpus) if self.interrupted => {}
            (Ok(_), Occasion::Watcher(Alert::Repetition)) if self.ending.is_some() => {}
            (Ok(jobs), Occasion::Watcher(Alert::Repetition)) => {
                self.reporter.report_livelock(&jobs)
            }
            (Ok(jobs), &Occasion::Watcher(alert)) => self.reporter.report_if_new(&jobs, alert),
            (Ok(jobs), Occasion::ProofWithGpus) => {
                self.reporter.report_if_new(&jobs, Alert::AllWait)
            }
            (Ok(jobs), Occasion::Timeout | Occasion::Interrupt(_)) => {
                self.reporter.report_on_request(&jobs)
            }
            // The user has not asked, and the job may simply have ended.
            (
                Err(_),
                Occasion::Watcher(Alert::AllWait | Alert::Repetition) | Occasion::Correction,
            ) => {}
            (Err(error), _) => self.sink.say(&format!("{error:#}")),
        }
        self.follow_up(&occasion);
    }

    fn follow_up(&mut self, occasion: &Occasion) {
        match occasion {
            Occasion::Timeout => self.must_end = true,
            Occasion::Interrupt(signal) => {
                self.observer.release();
                self.forward(*signal);
            }
            Occasion::Watcher(Alert::Failure) => self.observer.release(),
            _ => {}
        }
    }

    fn confirm(&mut self, jobs: &[Diagnosed]) {
        let has_moved =
            (self.occasions.iter()).any(|it| matches!(it, Occasion::Watcher(Alert::Moved)));
        if self.ending.is_some() || has_moved {
            return;
        }
        match self.reporter.confirm(jobs) {
            Confirmation::Confirmed => {
                self.sink.say("ending the job");
                self.must_end = true;
            }
            Confirmation::Refuted => {
                self.withdraw("the proof no longer holds, and the job is left running");
            }
            Confirmation::Undecided => {}
        }
    }

    fn withdraw(&mut self, why: &str) {
        if self.reporter.withdraw(why) {
            self.occasions
                .retain(|it| !matches!(it, Occasion::Confirmation));
            if self.reporter.has_files() {
                self.occasions.push_back(Occasion::Correction);
            }
        }
    }

    /// Unasked, GPUs are read only where the job is about to be ended.
    fn gpus_for_proof(&self) -> GpuChoice {
        let unasked = if self.options.keep {
            GpuChoice::None
        } else {
            GpuChoice::Amd
        };
        self.options.plan.gpus.max(unasked)
    }

    fn wants_gpus(&self, jobs: &[Diagnosed]) -> bool {
        let choice = self.gpus_for_proof();
        let has_gpus = |job: &Diagnosed| {
            job.snapshot.symbols.modules.values().any(|module| {
                choice == GpuChoice::Amd && whyhang_gpu::is_amds_runtime(module.name())
            })
        };
        self.reporter.grace.is_none()
            && (choice == GpuChoice::All || jobs.iter().any(has_gpus))
            && are_all_deadlocked(jobs)
    }
}
