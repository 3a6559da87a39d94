//! The verdict on a job, and the findings that explain it.

mod odd_ranks;

use serde::Serialize;
use whyhang_protocol::{Motion, RankSet, Snapshot};

use crate::position::{self, Positions};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Stalled,
    Running,
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    OutsideMpi,
    Stopped,
    Suspended,
    StuckInKernel,
    Exited,
    Unreadable,
    SmallGroup,
    NoOddRank,
    NotMoving,
}

pub struct Finding<'a> {
    pub kind: Kind,
    pub culprits: RankSet,
    pub waiting: RankSet,
    /// One sentence, without a capital or a full stop.
    pub summary: String,
    pub next_step: String,
    /// Where the culprits' threads stand, the one that speaks for each rank first.
    pub culprit_sites: Vec<Positions<'a>>,
    pub waiting_sites: Positions<'a>,
}

pub struct Diagnosis<'a> {
    pub verdict: Verdict,
    /// The most important first.
    pub findings: Vec<Finding<'a>>,
    /// The ranks that were seen to move, and those of them that passed an MPI call.
    pub moving: RankSet,
    pub progressing: RankSet,
}

pub fn diagnose(snapshot: &Snapshot) -> Diagnosis<'_> {
    let threads: Vec<_> = position::program_threads(snapshot).collect();
    let with = |motions: &[Motion]| {
        let threads = threads.iter().filter(|t| motions.contains(&t.0.motion));
        RankSet::union_of(threads.map(|thread| thread.2))
    };
    let progressing = with(&[Motion::Progressing]);
    let moving = with(&[Motion::Progressing, Motion::Busy]);
    // Work outside MPI is progress only while nobody waits for it.
    let nobody_waits = (&with(&[Motion::Waiting, Motion::Polling]) - &moving).is_empty();
    let verdict = if snapshot.finished {
        Verdict::Finished
    } else if !progressing.is_empty() || (nobody_waits && !moving.is_empty()) {
        Verdict::Running
    } else {
        Verdict::Stalled
    };
    let job = odd_ranks::Job::new(snapshot, threads);
    let findings = match verdict {
        Verdict::Stalled => job.explain_stall(),
        Verdict::Running => job.note_laggards(&moving),
        Verdict::Finished => Vec::new(),
    };
    Diagnosis {
        verdict,
        findings,
        moving,
        progressing,
    }
}
