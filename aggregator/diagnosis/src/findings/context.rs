//! What all detectors read. Whatever takes a pass over the ranks is worked out here, once.

use std::cell::{Cell, OnceCell};

use serde::Serialize;
use whyhang_analysis::histories::Difference;
use whyhang_analysis::training::{GroupWaits, counts};
use whyhang_model::{Motion, RankSet, Snapshot};

use super::causes::search::WaitCauses;
use super::detectors::{earlier_failures, failures, first_difference, gpu_faults, job_exit};
use super::suspects::Suspects;
use super::{Finding, slow_work};
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::waits::graph::WaitGraph;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Deadlock,
    Stalled,
    Running,
    Crash,
    Finished,
    /// It has finished, and its traces show a fault.
    Unsafe,
}

pub struct Context<'a, 'w> {
    pub snapshot: &'a Snapshot,
    pub job: &'w JobThreads<'a>,
    pub waits: &'w WaitGraph<'w>,
    /// The waits in the collectives of PyTorch and NCCL.
    pub groups: GroupWaits<'a>,
    pub verdict: Verdict,
    /// The ranks that were seen to move, and those of them that passed an MPI call.
    pub moving: RankSet,
    pub progressing: RankSet,
    /// Proven never to go on.
    pub deadlocked: RankSet,
    /// The job is over, and has failed.
    pub has_ended_badly: bool,
    /// What traces show, until its detector takes it.
    pub checked_faults: Cell<Vec<Finding<'a>>>,
    has_failed_rank: bool,
    causes: OnceCell<WaitCauses>,
    suspects: OnceCell<Suspects>,
    differences: OnceCell<Vec<Difference<'a>>>,
}

impl<'a, 'w> Context<'a, 'w> {
    pub fn new(
        snapshot: &'a Snapshot,
        job: &'w JobThreads<'a>,
        waits: &'w WaitGraph<'w>,
        checked_faults: Vec<Finding<'a>>,
    ) -> Self {
        let mut progressing = job.ranks_with(|thread| thread.motion == Motion::Progressing);
        progressing |= &counts::progressing(&snapshot.collectives);
        let groups = GroupWaits::new(snapshot);
        let (moving, deadlocked) = (job.moving(), &waits.stuck - &waits.finalizing);
        let has_ended_badly = job_exit::has_ended_badly(snapshot);
        let has_failed_rank = failures::recorded(snapshot, job).next().is_some();
        // Work outside MPI is progress only while nobody waits for it.
        let nobody_waits = || {
            (job.blocked().is_empty() && groups.waiting().is_subset(&moving))
                || slow_work::has_ended(snapshot)
        };
        let verdict = if has_ended_badly {
            Verdict::Crash
        } else if snapshot.finished && !checked_faults.is_empty() {
            Verdict::Unsafe
        } else if snapshot.finished {
            Verdict::Finished
        } else if has_failed_rank
            || gpu_faults::has_faulted_wave(snapshot)
            || earlier_failures::has_crashed_rank(snapshot, job)
        {
            Verdict::Crash
        } else if !deadlocked.is_empty() {
            Verdict::Deadlock
        } else if !progressing.is_empty() || (!moving.is_empty() && nobody_waits()) {
            Verdict::Running
        } else {
            Verdict::Stalled
        };
        Self {
            snapshot,
            job,
            waits,
            groups,
            verdict,
            moving,
            progressing,
            deadlocked,
            has_ended_badly,
            checked_faults: Cell::new(checked_faults),
            has_failed_rank,
            causes: OnceCell::new(),
            suspects: OnceCell::new(),
            differences: OnceCell::new(),
        }
    }

    /// A rank that has failed is about to end the job; a faulted wave changes nothing in a proof.
    pub fn has_proof(&self) -> bool {
        !self.deadlocked.is_empty() && !self.has_failed_rank
    }

    /// A rank or a GPU has failed, and the job was read before it ended.
    pub fn is_crashing(&self) -> bool {
        self.verdict == Verdict::Crash && !self.has_ended_badly
    }

    pub fn is_stalled(&self) -> bool {
        self.verdict == Verdict::Stalled
    }

    /// The job is stalled, and GPUs were read but no stack.
    pub fn has_only_gpus(&self) -> bool {
        self.is_stalled() && self.job.observed.is_empty() && !self.snapshot.gpus.read.is_empty()
    }

    /// The job makes no progress, and its waits and stacks may say why.
    fn is_hung(&self) -> bool {
        matches!(self.verdict, Verdict::Deadlock | Verdict::Stalled) && !self.has_only_gpus()
    }

    /// What the wait-for graph shows to be wrong.
    pub fn causes(&self) -> &WaitCauses {
        self.causes.get_or_init(|| {
            if self.is_hung() || (self.is_crashing() && self.has_proof()) {
                WaitCauses::find(self.snapshot, self.job, self.waits)
            } else if self.verdict == Verdict::Running {
                WaitCauses::within_ranks(self.waits)
            } else {
                WaitCauses::default()
            }
        })
    }

    /// Where the ranks' histories differ, the likeliest first cause first.
    pub fn differences(&self) -> &[Difference<'a>] {
        self.differences
            .get_or_init(|| first_difference::compare(self))
    }

    /// The ranks that stand out by their stacks.
    pub fn suspects(&self) -> &Suspects {
        self.suspects.get_or_init(|| {
            if self.is_hung() {
                Suspects::in_hung_job(self)
            } else if self.verdict == Verdict::Running {
                Suspects::in_running_job(self)
            } else {
                Suspects::default()
            }
        })
    }
}
