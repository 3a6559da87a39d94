//! `whyhang check`: a run with traces, further runs that try its races, and one report of them all.

mod explore;
mod trial;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use whyhang_aggregator::Verdict;
use whyhang_model::Snapshot;

use self::explore::Explorer;
use super::Sink;
use super::collect::{Collector, HostOptions};
use super::job::signals::Signals;
use super::job::streams::{KeptInput, Streams};
use super::run::{self, Diagnosed, ReportSink, RunOptions, RunOutcome};

pub struct CheckOptions {
    /// Its job is traced.
    pub run: RunOptions,
    pub hosts: HostOptions,
    /// How often the command may run again.
    pub further_runs: u32,
}

pub enum CheckOutcome {
    /// There is nothing to add to how the job has ended.
    AsRun(RunOutcome),
    Unsafe,
    /// The job has ended well, and no fault was found in the part of it that was checked.
    Incomplete,
}

/// Call it before any thread is started.
pub fn check(
    options: &CheckOptions,
    sink: Arc<dyn Sink>,
    reports: &dyn ReportSink,
) -> Result<CheckOutcome> {
    let (signals, start) = (Signals::intercept()?, Instant::now());
    let input = (options.further_runs > 0).then(KeptInput::of_own_input);
    let streams = input.as_ref().map_or(Streams::Inherited, Streams::Keeping);
    let collector = Collector::for_run(options.hosts.clone(), sink.clone());
    let end = run::run_once(&options.run, collector, reports, &signals, streams)?;
    let (RunOutcome::Ended(ending), Some(checked)) = (&end.outcome, end.checked) else {
        return Ok(CheckOutcome::AsRun(end.outcome));
    };
    if !checked.has_followed && !options.run.job.match_order.is_empty() {
        sink.say("the job has not made all matches of --match-order; is it from this command?");
    }
    let mut snapshot = Snapshot {
        finished: true,
        ..checked.snapshot
    };
    let is_first_report = end.exit.is_some();
    snapshot.merge(end.exit.unwrap_or_default());
    let verdict = |snapshot: &Snapshot| Diagnosed::new(snapshot, reports.detail()).report.verdict();
    let mut was_stopped = false;
    if let Some(input) = &input
        && is_first_report
        && verdict(&snapshot) != Verdict::Crash
    {
        let explorer = Explorer {
            options,
            sink: &*sink,
            signals: &signals,
            input,
            first_duration: start.elapsed(),
            first_status: ending.status(),
            was_stopped: Default::default(),
        };
        explorer.explore(&mut snapshot, checked.candidates);
        was_stopped = explorer.was_stopped.get();
    }
    let job = Diagnosed::new(&snapshot, reports.detail());
    let delivered = match is_first_report {
        true => reports.deliver_all(std::slice::from_ref(&job)),
        false if snapshot.check.as_ref().is_none_or(|it| it.jobs <= 1) => Ok(()),
        // A script has gone on after a crash, and the files keep the report of that.
        false => reports.deliver_further(&job),
    };
    if let Err(error) = &delivered {
        sink.say(&format!("{error:#}"));
    }
    let is_clean =
        !was_stopped && job.report.is_wholly_checked() && job.report.verdict() == Verdict::Finished;
    Ok(match job.report.verdict() {
        Verdict::Unsafe => CheckOutcome::Unsafe,
        _ if ending.status().number() != 0 || is_clean => CheckOutcome::AsRun(end.outcome),
        _ => CheckOutcome::Incomplete,
    })
}
