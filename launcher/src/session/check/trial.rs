//! One further run of the command. It prints nothing, and writes no report.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_model::check::ForcedMatch;
use whyhang_model::{ExitStatus, Snapshot};

use super::CheckOptions;
use crate::session::Sink;
use crate::session::collect::Collector;
use crate::session::job::signals::Signals;
use crate::session::job::streams::{KeptInput, Streams};
use crate::session::run::{self, Diagnosed, ReportSink, RunOutcome};
use crate::session::traces::CheckedRun;

/// A trial may take this long, and `SLOWDOWN` times as long as the first run.
const LEAST_TIME: Duration = Duration::from_secs(20);
const SLOWDOWN: u32 = 5;

pub struct TrialRun {
    pub verdict: Verdict,
    /// The one that the verdict is of, if the job has not simply ended.
    pub stacks: Option<Snapshot>,
    /// It has stood still for half of its time.
    pub has_stalled: bool,
    pub checked: CheckedRun,
}

struct Silent;

impl Sink for Silent {
    fn say(&self, message: &str) {
        tracing::debug!(message, "in a trial");
    }
}

/// Keeps the latest report.
#[derive(Default)]
struct LatestReport(RefCell<Option<(Verdict, Snapshot)>>);

/// None if the user has interrupted it.
pub fn run(
    options: &CheckOptions,
    order: &[ForcedMatch],
    signals: &Signals,
    input: &KeptInput,
    first_duration: Duration,
    first_status: ExitStatus,
) -> Result<Option<TrialRun>> {
    let mut own = options.run.clone();
    let timeout = own
        .timeout
        .unwrap_or(LEAST_TIME + first_duration * SLOWDOWN);
    (own.timeout, own.keep, own.is_trial) = (Some(timeout), false, true);
    own.plan.with_values = false;
    own.job.match_order = order.to_vec();
    let collector = Collector::for_run(options.hosts.clone(), Arc::new(Silent));
    let reports = LatestReport::default();
    let end = run::run_once(
        &own,
        collector,
        &reports,
        signals,
        Streams::Repeating(input),
    )?;
    if end.was_interrupted {
        return Ok(None);
    }
    let (verdict, stacks) = match (end.exit, reports.0.take(), end.outcome) {
        // A test that checks its own result says so by its status.
        (Some(_), _, RunOutcome::Ended(it))
            if ![first_status, ExitStatus::Code(0)].contains(&it.status()) =>
        {
            (Verdict::Crash, None)
        }
        (Some(exit), _, RunOutcome::Ended(_)) => {
            (Report::new(&exit, Detail::Program).verdict(), None)
        }
        (_, Some((verdict, snapshot)), _) => (verdict, Some(snapshot)),
        _ => (Verdict::Running, None),
    };
    let standstill = stacks.as_ref().and_then(|it| it.standstill);
    Ok(Some(TrialRun {
        has_stalled: standstill > Some((timeout / 2).max(first_duration * 2)),
        verdict,
        stacks,
        checked: end.checked.unwrap_or_else(CheckedRun::of_nothing),
    }))
}

impl ReportSink for LatestReport {
    fn detail(&self) -> Detail {
        Detail::Program
    }

    fn has_files(&self) -> bool {
        false
    }

    fn deliver_all(&self, jobs: &[Diagnosed]) -> Result<()> {
        jobs.first().map_or(Ok(()), |job| self.update_files(job))
    }

    fn update_files(&self, job: &Diagnosed) -> Result<()> {
        self.0
            .replace(Some((job.report.verdict(), job.snapshot.clone())));
        Ok(())
    }

    fn deliver_further(&self, _job: &Diagnosed) -> Result<()> {
        Ok(())
    }

    fn deliver_exit(&self, job: &Diagnosed) -> Result<()> {
        self.update_files(job)
    }

    fn keep_proof(&self, _snapshot: &Snapshot) {}

    fn discard_proof(&self) {
        self.0.take();
    }
}
