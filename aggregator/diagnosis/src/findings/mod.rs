//! The verdict on a job, and the findings that explain it.
//!
//! Detectors read one shared context. The table in `detectors` says how their findings are ordered
//! and which of them explain others away, and `rules` applies it.

mod causes;
pub mod checks;
mod context;
mod detectors;
mod finding;
mod rules;
pub mod slow_work;
mod suspects;

use whyhang_analysis::histories::Difference;
use whyhang_model::{RankSet, Snapshot};

use self::checks::CheckSummary;
use self::context::Context;
pub use self::context::Verdict;
pub use self::detectors::livelock::questions as loop_questions;
pub use self::finding::{CallEnd, Finding, FindingKind, Mention, OddPath, ShownVariable};
use whyhang_analysis::messages::Messages;
use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::waits::build_graph;

pub struct Diagnosis<'a> {
    pub verdict: Verdict,
    /// The most important first.
    pub findings: Vec<Finding<'a>>,
    pub differences: Vec<Difference<'a>>,
    /// The ranks that were seen to move, and those of them that passed an MPI call.
    pub moving: RankSet,
    pub progressing: RankSet,
    /// Proven never to go on.
    pub deadlocked: RankSet,
    /// Every rank is deadlocked or has finalized.
    pub is_wholly_deadlocked: bool,
    /// Ranks that wait on GPUs which nobody has asked to read.
    pub unread_gpus: RankSet,
    /// For a job that ran under `whyhang check`.
    pub check: Option<CheckSummary<'a>>,
}

pub fn diagnose<'a>(snapshot: &'a Snapshot, messages: &Messages) -> Diagnosis<'a> {
    let job = JobThreads::new(snapshot);
    let waits = build_graph(snapshot, &job, messages);
    let mut check = CheckSummary::new(snapshot, &job);
    let faults = check.as_mut().map(|it| std::mem::take(&mut it.counted));
    let context = Context::new(snapshot, &job, &waits, faults.unwrap_or_default());
    Diagnosis {
        findings: rules::apply(detectors::RULES, &context),
        differences: context.differences().to_vec(),
        is_wholly_deadlocked: context.has_proof()
            && snapshot.knows_size()
            && waits.stuck.len() == u64::from(snapshot.size),
        unread_gpus: waits.unread_gpus.clone(),
        check,
        verdict: context.verdict,
        moving: context.moving,
        progressing: context.progressing,
        deadlocked: context.deadlocked,
    }
}
