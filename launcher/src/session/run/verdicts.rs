//! What `run` tells of its looks: each verdict once, a deadlock's confirmation or withdrawal, and the
//! job's end.

use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_model::Snapshot;

use super::alerts::Alert;
use super::grace::{self, Grace};
use super::{Reason, Supervisor, exit};
use crate::{complain, say};

impl Supervisor<'_> {
    /// Reports on a look that the watcher asked for, if it has shown something new.
    pub(super) fn judge(&mut self, snapshots: &[Snapshot], alert: &Alert) {
        let reports: Vec<_> = snapshots
            .iter()
            .map(|snapshot| Report::new(snapshot, Detail::Program))
            .collect();
        let is_unrecorded = *alert == Alert::NoProgressInStacks;
        let is_hopeless = !is_unrecorded
            && !reports.is_empty()
            && reports.iter().all(Report::is_wholly_deadlocked);
        let is_grave = reports
            .iter()
            .any(|report| matches!(report.verdict(), Verdict::Deadlock | Verdict::Crash));
        let says = reports
            .iter()
            .map(|report| format!("{:?} {}", report.verdict(), report.summary()));
        let (says, is_stall) = (
            Some(says.collect()),
            *alert == Alert::NoProgress || is_unrecorded,
        );
        let is_new_proof = is_hopeless && self.grace.is_none();
        // The first report of a proof may have GPUs, which later looks leave alone.
        let is_repeat = is_hopeless && self.stall.is_none();
        let is_news = is_new_proof || (says != self.told && !is_repeat);
        if !(is_grave || is_stall) || !is_news || self.interrupted {
            return;
        }
        self.told = says;
        if !is_grave {
            say(&format!(
                "no MPI progress for {} s; the job runs on",
                self.options.stall_after.as_secs_f64()
            ));
        }
        self.deliver(snapshots);
        self.stall = snapshots.first().filter(|_| !is_grave).cloned();
        if let Some(first) = snapshots.first().filter(|_| is_new_proof) {
            self.output.save_by_default(first);
            self.begin_grace(reports.iter().any(Report::may_end_by_itself));
        }
    }

    fn begin_grace(&mut self, may_end_by_itself: bool) {
        let by_default = || grace::default_length(grace::age(self.job.pid()), may_end_by_itself);
        let length = (!self.options.keep).then(|| self.options.grace.unwrap_or_else(by_default));
        match length.map(|length| length.as_secs_f64().round()) {
            None => say("the job is left as it is"),
            Some(0.0) => {}
            Some(seconds) => say(&format!(
                "the job is ended in {seconds} s, unless it moves; --grace sets that time"
            )),
        }
        self.grace = Some(Grace::new(length));
    }

    pub(super) fn confirm(&mut self, snapshots: &[Snapshot]) {
        let has_moved = (self.reasons.iter()).any(|it| matches!(it, Reason::Watcher(Alert::Moved)));
        let Some(grace) = self
            .grace
            .as_mut()
            .filter(|_| self.ending.is_none() && !has_moved)
        else {
            return;
        };
        let is_hopeless = |snapshot| Report::new(snapshot, Detail::Program).is_wholly_deadlocked();
        if !snapshots.is_empty() && snapshots.iter().all(is_hopeless) {
            say("ending the job");
            self.must_end = true;
        } else if !grace.retry() {
            self.withdraw("the proof no longer holds, and the job is left running");
        }
    }

    pub(super) fn withdraw(&mut self, why: &str) {
        if self.grace.take().is_none() {
            return;
        }
        say(&format!("the verdict of a deadlock is withdrawn: {why}"));
        (self.told, self.reported) = (None, false);
        self.output.remove_default_snapshot();
        self.reasons
            .retain(|reason| !matches!(reason, Reason::Confirmation));
        if self.options.report.output.is_some() || self.options.look.save.is_some() {
            self.reasons.push_back(Reason::Correction);
        }
    }

    /// What is left to say of a job that has ended by itself.
    pub(super) fn last_report(&mut self) -> Option<Snapshot> {
        let status = self.ending.as_ref()?.status();
        if self.reported && self.grace.is_none() && self.stall.is_none() {
            return None;
        }
        let mut last = exit::snapshot(status, self.observer.ends());
        let has_crashed = Report::new(&last, Detail::Program).verdict() == Verdict::Crash;
        if !has_crashed {
            self.withdraw("the job has ended by itself");
        }
        // The stall's stacks are the only ones that there will be.
        let stall = self.stall.take().filter(|_| has_crashed);
        (!self.reported || stall.is_some()).then(|| {
            last.merge(stall.unwrap_or_default());
            last
        })
    }

    pub(super) fn deliver(&mut self, snapshots: &[Snapshot]) {
        self.stall = None;
        self.reported |= self
            .output
            .deliver_all(snapshots)
            .inspect_err(complain)
            .is_ok();
    }
}
