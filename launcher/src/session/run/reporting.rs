//! What `run` tells of its snapshots: each verdict once, a deadlock's confirmation or withdrawal,
//! and the job's end.

use whyhang_aggregator::Verdict;
use whyhang_analysis::training::is_training_job;
use whyhang_model::{GapKind, Pid, Snapshot};

use super::alerts::Alert;
use super::grace::{self, Grace};
use super::{Diagnosed, ReportSink, RunOptions};
use crate::session::Sink;

/// The verdict and the first finding of each job. They tell a report from a repetition.
type Headlines = Vec<(Verdict, String)>;

enum LastReport {
    /// There was none, or it is withdrawn.
    None,
    /// It says nothing of how the job ends, so its stacks are kept for that.
    Stall(Headlines, Box<Snapshot>),
    /// A deadlock or a crash.
    Fault(Headlines),
    /// After a timeout or an interrupt.
    Requested,
}

pub enum Confirmation {
    Confirmed,
    Undecided,
    Refuted,
}

pub struct Reporter<'a> {
    options: &'a RunOptions,
    sink: &'a dyn Sink,
    reports: &'a dyn ReportSink,
    job: Pid,
    last: LastReport,
    /// A report that still stands was delivered without an error.
    has_delivered: bool,
    /// The latest snapshot proved only some of the waiting ranks deadlocked, and was not reported.
    awaits_whole_proof: bool,
    /// The latest report is of a crash for which no rank was held.
    is_crash_in_handler: bool,
    /// One is reported only once in a run.
    pub has_reported_livelock: bool,
    /// Set while it stands that the whole job is deadlocked. Stalls may be reported meanwhile.
    pub grace: Option<Grace>,
}

pub fn are_all_deadlocked(jobs: &[Diagnosed]) -> bool {
    !jobs.is_empty() && jobs.iter().all(|job| job.report.is_wholly_deadlocked())
}

impl<'a> Reporter<'a> {
    pub fn new(
        options: &'a RunOptions,
        sink: &'a dyn Sink,
        reports: &'a dyn ReportSink,
        job: Pid,
    ) -> Self {
        Self {
            options,
            sink,
            reports,
            job,
            last: LastReport::None,
            has_delivered: false,
            awaits_whole_proof: false,
            is_crash_in_handler: false,
            has_reported_livelock: false,
            grace: None,
        }
    }

    pub fn diagnose<'s>(&self, snapshots: &'s [Snapshot]) -> Vec<Diagnosed<'s>> {
        let detail = self.reports.detail();
        Vec::from_iter(snapshots.iter().map(|it| Diagnosed::new(it, detail)))
    }

    pub fn has_files(&self) -> bool {
        self.reports.has_files()
    }

    /// Reports on snapshots that the watcher asked for, if they show something new.
    pub fn report_if_new(&mut self, jobs: &[Diagnosed], alert: Alert) {
        let reports = || jobs.iter().map(|job| &job.report);
        let is_stall = matches!(alert, Alert::NoProgress | Alert::NoProgressInStacks);
        let is_proof = alert != Alert::NoProgressInStacks && are_all_deadlocked(jobs);
        let is_fault =
            reports().any(|it| matches!(it.verdict(), Verdict::Deadlock | Verdict::Crash));
        let headlines = Vec::from_iter(reports().map(|it| (it.verdict(), it.summary().to_owned())));
        let is_new_proof = is_proof && self.grace.is_none();
        let is_repeat = match &self.last {
            LastReport::Stall(last, _) => *last == headlines,
            // The first report of a proof may have GPUs, which later snapshots leave alone.
            LastReport::Fault(last) => is_proof || *last == headlines,
            LastReport::None | LastReport::Requested => is_proof,
        };
        let is_due = (is_fault || is_stall) && (is_new_proof || !is_repeat);
        tracing::debug!(?alert, is_fault, is_proof, is_due, "diagnosed a snapshot");
        // The other ranks wait too, and are usually proven by the next snapshot.
        let is_partial = is_due
            && alert == Alert::AllWait
            && !is_proof
            && reports().all(|it| it.verdict() != Verdict::Crash);
        self.awaits_whole_proof = is_partial && !self.awaits_whole_proof;
        if !is_due || self.awaits_whole_proof {
            return;
        }
        if !is_fault {
            let is_training = jobs.iter().any(|job| is_training_job(job.snapshot));
            self.sink.say(&format!(
                "no {}progress for {} s; the job runs on",
                if is_training { "" } else { "MPI " },
                self.options.stall_after.as_secs_f64()
            ));
        }
        self.is_crash_in_handler =
            alert != Alert::Failure && reports().any(|it| it.verdict() == Verdict::Crash);
        match (&self.last, jobs) {
            (LastReport::Fault(last), [job]) if *last == headlines && self.has_delivered => {
                self.sink.say("the deadlock now holds the whole job");
                if let Err(error) = self.reports.update_files(job) {
                    self.sink.say(&format!("{error:#}"));
                }
            }
            _ => self.deliver(jobs),
        }
        self.last = match jobs.first().filter(|_| !is_fault) {
            Some(first) => LastReport::Stall(headlines, Box::new(first.snapshot.clone())),
            None => LastReport::Fault(headlines),
        };
        if let Some(first) = jobs.first().filter(|_| is_new_proof) {
            self.reports.keep_proof(first.snapshot);
            self.begin_grace(reports().any(|it| it.may_end_by_itself()));
        }
    }

    /// Says nothing unless the snapshots confirm one.
    pub fn report_livelock(&mut self, jobs: &[Diagnosed]) {
        let found = jobs.iter().find(|job| job.report.has_livelock());
        tracing::debug!(is_found = found.is_some(), "looked for a livelock");
        if let Some(job) = found {
            self.sink
                .say("ranks keep repeating one loop; the job runs on");
            self.deliver(jobs);
            self.last = LastReport::Stall(Vec::new(), Box::new(job.snapshot.clone()));
            self.has_reported_livelock = true;
        }
    }

    pub fn report_on_request(&mut self, jobs: &[Diagnosed]) {
        self.last = LastReport::Requested;
        self.deliver(jobs);
    }

    /// Replaces a verdict that is withdrawn. The job's end is still to be reported.
    pub fn correct_files(&self, jobs: &[Diagnosed]) {
        let _ = self.reports.deliver_all(jobs);
    }

    fn deliver(&mut self, jobs: &[Diagnosed]) {
        match self.reports.deliver_all(jobs) {
            Ok(()) => self.has_delivered = true,
            Err(error) => self.sink.say(&format!("{error:#}")),
        }
    }

    fn begin_grace(&mut self, may_end_by_itself: bool) {
        let by_default = || grace::default_length(grace::age(self.job), may_end_by_itself);
        let length = (!self.options.keep).then(|| self.options.grace.unwrap_or_else(by_default));
        tracing::debug!(?length, may_end_by_itself, "the grace period begins");
        match length.map(|length| length.as_secs_f64().round()) {
            None => self.sink.say("the job is left as it is"),
            Some(0.0) => {}
            Some(seconds) => self.sink.say(&format!(
                "the job is ended in {seconds} s, unless it moves; --grace sets that time"
            )),
        }
        self.grace = Some(Grace::new(length));
    }

    /// For the snapshots at the end of the grace period.
    pub fn confirm(&mut self, jobs: &[Diagnosed]) -> Confirmation {
        let Some(grace) = &mut self.grace else {
            return Confirmation::Undecided;
        };
        let holds = are_all_deadlocked(jobs);
        tracing::debug!(holds, "checked the proof again");
        if holds {
            Confirmation::Confirmed
        } else if grace.retry() {
            Confirmation::Undecided
        } else {
            Confirmation::Refuted
        }
    }

    /// Returns whether there was a verdict to withdraw.
    pub fn withdraw(&mut self, why: &str) -> bool {
        if self.grace.take().is_none() {
            return false;
        }
        self.sink
            .say(&format!("the verdict of a deadlock is withdrawn: {why}"));
        self.has_delivered = false;
        match &mut self.last {
            LastReport::Stall(headlines, _) => headlines.clear(),
            last => *last = LastReport::None,
        }
        self.reports.discard_proof();
        true
    }

    /// Whether the job's end could add to what was reported.
    pub fn has_more_to_say(&self) -> bool {
        !self.has_delivered
            || self.grace.is_some()
            || matches!(self.last, LastReport::Stall(..))
            || self.is_crash_in_handler
    }

    /// For a job that has ended by itself. Unless `may_deliver`, it only withdraws a verdict.
    /// The snapshot of a traced job is given back, for a report with what its traces show.
    pub fn report_exit(&mut self, mut snapshot: Snapshot, may_deliver: bool) -> Option<Snapshot> {
        let exit = Diagnosed::new(&snapshot, self.reports.detail());
        let has_crashed = exit.report.verdict() == Verdict::Crash;
        if !has_crashed {
            self.withdraw("the job has ended by itself");
        }
        // A signal's handler may have recovered after all.
        if snapshot
            .exit
            .as_ref()
            .is_some_and(|it| it.status.number() == 0)
            && !has_crashed
            && self.is_crash_in_handler
        {
            self.sink
                .say("the verdict of a crash is withdrawn: the job has finished");
            self.has_delivered = false;
        }
        drop(exit);
        let is_traced = self.options.job.trace.is_some();
        match std::mem::replace(&mut self.last, LastReport::None) {
            _ if !may_deliver => return None,
            // The stall's stacks are the only ones that there will be.
            LastReport::Stall(_, mut stall) if has_crashed => {
                stall.check = None;
                stall.gaps.retain(|gap, _| gap.kind != GapKind::Check);
                snapshot.merge(*stall);
            }
            LastReport::Stall(..) if is_traced => {}
            _ if self.has_delivered => return None,
            _ => {}
        }
        if is_traced {
            return Some(snapshot);
        }
        let exit = Diagnosed::new(&snapshot, self.reports.detail());
        if let Err(error) = self.reports.deliver_exit(&exit) {
            self.sink.say(&format!("{error:#}"));
        }
        None
    }
}
