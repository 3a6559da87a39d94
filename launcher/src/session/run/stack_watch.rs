//! Watching a job from its stacks, for as long as the recorder does not watch all of its ranks.
//!
//! A snapshot that shows no movement is kept, and later ones are compared with it. So a stall is
//! claimed only for a time that lies between two samples.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use whyhang_aggregator::{Detail, Report, Verdict};
use whyhang_analysis::training::is_training_job;
use whyhang_model::{GapKind, Pid, RankSet, Sampling, Snapshot};
use whyhang_protocol::{GpuChoice, SamplePlan, SampleRound, Status};

use super::{RunOptions, alerts};
use crate::session::Sink;
use crate::session::collect::Collector;

/// Most ranks have come to `MPI_Init` by then. Pauses double, up to half of `--stall-after`.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(400);

pub struct StackWatch {
    sink: Arc<dyn Sink>,
    plan: SamplePlan,
    stall_after: Duration,
    /// The recorder has had all ranks, and some of them are still there.
    is_recorded: bool,
    has_job: bool,
    pause: Duration,
    due: Instant,
    /// The agents have samples that show no movement.
    is_still: bool,
    stall_raised: bool,
    failed_snapshots: u32,
    notice: Notice,
}

/// The notice that ranks are not recorded.
#[derive(PartialEq)]
enum Notice {
    Owed,
    Given,
    Settled,
}

impl StackWatch {
    pub fn new(options: &RunOptions, has_recorder: bool, sink: Arc<dyn Sink>) -> Self {
        Self {
            sink,
            plan: SamplePlan {
                sampling: Sampling {
                    samples: 2,
                    interval: INTERVAL,
                },
                gpus: GpuChoice::None,
                round: SampleRound::First,
                brief: true,
                ..options.plan.clone()
            },
            stall_after: options.stall_after,
            is_recorded: false,
            has_job: false,
            pause: FIRST_PAUSE,
            due: Instant::now() + FIRST_PAUSE,
            is_still: false,
            stall_raised: false,
            failed_snapshots: 0,
            notice: match has_recorder {
                true => Notice::Owed,
                false => Notice::Settled,
            },
        }
    }

    /// When the next snapshot is due, if one is needed.
    pub fn due(&mut self, statuses: impl Iterator<Item = Status> + Clone) -> Option<Instant> {
        let has_ranks = statuses.clone().any(|host| host.ranks > 0);
        let is_recorded = has_ranks && (self.is_recorded || alerts::is_whole(statuses));
        if std::mem::replace(&mut self.is_recorded, is_recorded) != is_recorded {
            self.start_over();
        }
        if is_recorded && self.notice == Notice::Given {
            self.sink.say("all ranks are recorded now");
            self.notice = Notice::Settled;
        }
        (!is_recorded).then_some(self.due)
    }

    /// Ranks that have only just been started get their time to come to `MPI_Init`.
    pub fn note_search(&mut self, has_job: bool) {
        if !std::mem::replace(&mut self.has_job, has_job) && has_job {
            self.start_over();
        }
    }

    /// For when the user has been told a more exact reason.
    pub fn drop_notice(&mut self) {
        self.notice = Notice::Settled;
    }

    fn start_over(&mut self) {
        (self.pause, self.due) = (FIRST_PAUSE, Instant::now() + FIRST_PAUSE);
        (self.is_still, self.stall_raised) = (false, false);
    }

    /// Says whether it has found a new stall.
    pub fn sample(&mut self, collector: &mut Collector, job: Pid) -> bool {
        self.pause = (self.pause * 2).min(FIRST_PAUSE.max(self.stall_after / 2));
        let (mut pause, mut is_stall) = (self.pause, false);
        if self.is_still {
            let mut plan = self.plan.clone();
            (plan.round, plan.sampling.samples) = (SampleRound::Further, 1);
            let still_for =
                self.time_without_progress(collector.all_to_watch(job, &plan), collector);
            let left = still_for.map(|time| self.stall_after.saturating_sub(time));
            is_stall = left.is_some_and(|left| left.is_zero());
            self.is_still = left.is_some() && !is_stall;
            pause = left
                .filter(|_| !is_stall)
                .map_or(pause, |left| left.min(pause));
        }
        if !self.is_still {
            let still_for =
                self.time_without_progress(collector.all_to_watch(job, &self.plan), collector);
            self.is_still = still_for.is_some();
            pause = pause.min(still_for.map_or(pause, |_| FIRST_PAUSE.max(self.stall_after)));
        }
        self.due = Instant::now() + pause;
        is_stall && self.is_still && !std::mem::replace(&mut self.stall_raised, true)
    }

    /// For how long nothing has moved. None if something has, or nothing was seen.
    fn time_without_progress(
        &mut self,
        snapshots: Result<Vec<Snapshot>>,
        collector: &Collector,
    ) -> Option<Duration> {
        self.failed_snapshots = if snapshots.is_ok() {
            0
        } else {
            self.failed_snapshots.saturating_add(1)
        };
        // One snapshot may fail because the job has just ended.
        if let (Err(error), 2) = (&snapshots, self.failed_snapshots) {
            self.sink.say(&format!(
                "a stall would go unseen, since looks at the job fail: {error:#}"
            ));
        }
        let snapshots = snapshots.ok()?;
        let reports = Vec::from_iter(snapshots.iter().map(|it| Report::new(it, Detail::Program)));
        let is_starting = |report: &Report| !report.blocked_ranks().starting.is_empty();
        // Stacks are how a training job is meant to be watched.
        let is_training = snapshots.iter().any(is_training_job);
        if self.notice == Notice::Owed && !is_training && !reports.iter().any(is_starting) {
            self.give_notice(&snapshots, collector.has_had_ranks);
        }
        if reports.iter().any(|it| it.verdict() == Verdict::Running) {
            self.stall_raised = false;
            return None;
        }
        snapshots.iter().map(|it| it.sampling.span()).min()
    }

    /// The notice is true also of ranks that are merely slow to come to `MPI_Init`.
    fn give_notice(&mut self, snapshots: &[Snapshot], are_ranks: bool) {
        let mut unrecorded = snapshots.iter().map(|snapshot| {
            let recorded = RankSet::union_of(snapshot.records().map(|(_, ranks)| ranks));
            &(&snapshot.observed() - &recorded) - &snapshot.with_gap(GapKind::Exited)
        });
        let Some((first, count)) = unrecorded.find_map(|all| Some((all.first()?, all.len())))
        else {
            return;
        };
        let what = match count {
            _ if !are_ranks => "nothing is recorded so far".to_owned(),
            1 => format!("rank {first} is not recorded so far"),
            _ => format!("{count} ranks, such as rank {first}, are not recorded so far"),
        };
        self.sink.say(&format!(
            "{what}: the program has not come to MPI_Init, has no MPI, or has one that is static or \
             unknown to the recorder. Meanwhile whyhang reports only stalls, from stacks, after {} s \
             (--stall-after)",
            self.stall_after.as_secs_f64()
        ));
        self.notice = Notice::Given;
    }
}
