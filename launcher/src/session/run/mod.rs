//! Supervising the user's job, as if whyhang were not there until a report is due.

mod alerts;
mod exit;
mod grace;
mod observer;
mod reporting;
mod stack_watch;
mod supervisor;

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use whyhang_aggregator::{Detail, Report};
use whyhang_model::Snapshot;
use whyhang_protocol::SamplePlan;

use self::observer::Observer;
use self::supervisor::Supervisor;
use super::collect::Collector;
use super::job::preparation::PreparedJob;
use super::job::process::JobProcess;
use super::job::signals::Signals;
use super::job::streams::Streams;
use super::job::{JobEnd, JobOptions};
use super::traces::CheckedRun;
use super::traces::folder::TraceFolder;

#[derive(Clone)]
pub struct RunOptions {
    pub job: JobOptions,
    /// After this long, the job is reported on and ended.
    pub timeout: Option<Duration>,
    /// After this long without progress, a stall is reported.
    pub stall_after: Duration,
    /// The time from the proof of a deadlock to the job's end, if not the default.
    pub grace: Option<Duration>,
    /// A deadlocked job is left running.
    pub keep: bool,
    pub plan: SamplePlan,
    /// It only tries a match order, so its traces are checked once, however it ends.
    pub is_trial: bool,
}

/// A snapshot with its diagnosis, which is costly and so is made once.
pub struct Diagnosed<'a> {
    pub snapshot: &'a Snapshot,
    pub report: Report<'a>,
}

impl<'a> Diagnosed<'a> {
    pub fn new(snapshot: &'a Snapshot, detail: Detail) -> Self {
        let report = Report::new(snapshot, detail);
        Self { snapshot, report }
    }
}

/// Where the reports of a run go.
pub trait ReportSink {
    fn detail(&self) -> Detail;

    /// Whether what was delivered stays in files, and so must be replaced if it is withdrawn.
    fn has_files(&self) -> bool;

    /// One for each job that the command has started, with the oldest first.
    fn deliver_all(&self, jobs: &[Diagnosed]) -> Result<()>;

    /// Brings the files up to date, and prints nothing.
    fn update_files(&self, job: &Diagnosed) -> Result<()>;

    /// Prints the report of another job than the one that the files have.
    fn deliver_further(&self, job: &Diagnosed) -> Result<()>;

    /// For a job that has ended by itself.
    fn deliver_exit(&self, job: &Diagnosed) -> Result<()>;

    /// Keeps the proof of a deadlock, since the job is about to be ended.
    fn keep_proof(&self, snapshot: &Snapshot);

    /// Discards it again, since its verdict is withdrawn.
    fn discard_proof(&self);
}

pub enum RunOutcome {
    Ended(JobEnd),
    /// whyhang has ended the job, after its timeout or a proven deadlock.
    Killed,
    /// The job is over, and this signal has told whyhang to end before its report.
    Signalled(Signal),
}

pub(super) struct RunEnd {
    pub outcome: RunOutcome,
    pub was_interrupted: bool,
    /// For a traced job whose end is yet to be reported.
    pub exit: Option<Snapshot>,
    /// What its traces show, unless a report has said that already.
    pub checked: Option<CheckedRun>,
}

/// A job that the debugger has started and let go, with the agents that it has.
pub struct ReleasedJob {
    pub(super) collector: Collector,
    pub(super) signals: Signals,
    pub(super) process: JobProcess,
    /// The name by which its ranks find their agents.
    pub(super) run: String,
}

/// Starts the job and sees it to its end. Call it before any thread is started.
pub fn run(
    options: &RunOptions,
    collector: Collector,
    reports: &dyn ReportSink,
) -> Result<RunOutcome> {
    let signals = Signals::intercept()?;
    Ok(run_once(options, collector, reports, &signals, Streams::Inherited)?.outcome)
}

pub(super) fn run_once(
    options: &RunOptions,
    mut collector: Collector,
    reports: &dyn ReportSink,
    signals: &Signals,
    streams: Streams,
) -> Result<RunEnd> {
    let sink = collector.sink.clone();
    let job = PreparedJob::new(&mut collector, &options.job, &[])?;
    let folder = job.trace_folder.clone();
    let observer = Observer::start(collector, job.run.clone(), folder.clone(), options)?;
    let process = job.start(signals, streams, &*sink)?;
    let end = Supervisor::new(options, &*sink, reports, observer, process).run(signals, None);
    folder.iter().for_each(TraceFolder::remove_here);
    end
}

/// Sees a job to its end, as `run` would.
pub fn take_over(
    options: &RunOptions,
    job: ReleasedJob,
    reports: &dyn ReportSink,
) -> Result<RunOutcome> {
    let sink = job.collector.sink.clone();
    let observer = Observer::start(job.collector, Some(job.run), None, options)?;
    // A terminal that closes ends the debugger's input first, and sends its SIGHUP only then.
    let ignored = Some(Signal::SIGHUP as i32);
    let supervisor = Supervisor::new(options, &*sink, reports, observer, job.process);
    Ok(supervisor.run(&job.signals, ignored)?.outcome)
}
