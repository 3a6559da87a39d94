//! The verdict on a job, and the findings that explain it.

mod causes;
mod evidence;
mod failures;
mod gpus;
mod handling;
mod job_exit;
pub mod odd_ranks;
mod own_faults;
pub mod python;
mod root_causes;
pub mod slow_work;
mod threads;
pub mod uncompared;
mod unknown_waits;
mod whole_job;

use crate::waits::{doubts, proof, queues, records, transfers};
use serde::Serialize;
use whyhang_model::{GapKind, Motion, RankSet, Snapshot, SourceLine, ThreadState};

use self::causes::Cause;
use self::odd_ranks::Job;
use crate::messages::Messages;
use crate::stacks::position;
use crate::stacks::position::Positions;
use crate::waits::graph::Model;
use crate::waits::states::States;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Deadlock,
    Stalled,
    Running,
    Crash,
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    SilentHost,
    SeparateWorlds,
    GpuFault,
    FatalSignal,
    Abort,
    UncaughtException,
    LostRank,
    FailedJob,
    MutexCycle,
    ReceiveCycle,
    SendCycle,
    WaitCycle,
    NearMiss,
    CollectiveMismatch,
    SkippedCollectiveIo,
    CommunicatorCreation,
    WindowLock,
    EarlyLeaver,
    NoPartner,
    Polling,
    HeldGil,
    LibraryFault,
    UncomparedCalls,
    GpuCollectiveMismatch,
    GpuKernel,
    OutsideMpi,
    Stopped,
    Suspended,
    StuckInKernel,
    Exited,
    Unreadable,
    UnknownWait,
    SmallGroup,
    NoOddRank,
    NotMoving,
}

impl Kind {
    /// Whether it is what is said for want of a better explanation.
    fn is_guess(self) -> bool {
        use Kind::*;
        matches!(
            self,
            LibraryFault | UncomparedCalls | UnknownWait | SmallGroup | NoOddRank
        )
    }
}

pub struct Finding<'a> {
    pub kind: Kind,
    pub culprits: RankSet,
    pub waiting: RankSet,
    /// One sentence, without a capital or a full stop.
    pub summary: String,
    pub evidence: Vec<String>,
    pub next_step: String,
    /// Where the culprits' threads stand, the one that speaks for each rank first.
    pub culprit_sites: Vec<Positions<'a>>,
    pub waiting_sites: Positions<'a>,
    pub mentions: Vec<Mention<'a>>,
}

/// Another line that explains a finding: the ranks `verb` at it.
pub struct Mention<'a> {
    pub ranks: RankSet,
    pub line: &'a SourceLine,
    pub function: Option<&'a str>,
    pub verb: &'static str,
}

pub struct Diagnosis<'a> {
    pub verdict: Verdict,
    /// The most important first.
    pub findings: Vec<Finding<'a>>,
    /// The ranks that were seen to move, and those of them that passed an MPI call.
    pub moving: RankSet,
    pub progressing: RankSet,
    /// Proven never to go on.
    pub deadlocked: RankSet,
    /// Every rank is deadlocked or has finalized.
    pub is_wholly_deadlocked: bool,
    /// Ranks that wait on GPUs which nobody has asked to read.
    pub unread_gpus: RankSet,
}

fn build_model<'a>(
    snapshot: &'a Snapshot,
    messages: &Messages,
    states: &States<'a>,
    job: &'a Job,
    stopped: &RankSet,
) -> Model<'a> {
    if snapshot.records().any(|(record, _)| record.complete) {
        let stale = transfers::records(snapshot, job, stopped);
        let model = records::build(snapshot, states, stopped, &stale);
        Model { stale, ..model }
    } else {
        let stale = transfers::queues(job);
        let model = queues::build(snapshot, messages, &job.leading, &stale);
        Model { stale, ..model }
    }
}

/// For those who show the waits themselves. A diagnosis does not keep them.
pub fn with_model<T>(
    snapshot: &Snapshot,
    messages: &Messages,
    read: impl FnOnce(&Model) -> T,
) -> T {
    let job = Job::new(snapshot, position::program_threads(snapshot).collect());
    let stopped = job.ranks_with(|thread| thread.state == ThreadState::Stopped);
    let states = States::new(snapshot);
    read(&build_model(snapshot, messages, &states, &job, &stopped))
}

pub fn diagnose<'a>(snapshot: &'a Snapshot, messages: &Messages) -> Diagnosis<'a> {
    let threads: Vec<_> = position::program_threads(snapshot).collect();
    let with = |motions: &[Motion]| {
        let threads = threads.iter().filter(|t| motions.contains(&t.0.motion));
        RankSet::union_of(threads.map(|thread| thread.2))
    };
    let progressing = with(&[Motion::Progressing]);
    let moving = with(&[Motion::Progressing, Motion::Busy]);
    // Work outside MPI is progress only while nobody waits for it.
    let nobody_waits = (&with(&[Motion::Waiting, Motion::Polling]) - &moving).is_empty()
        || slow_work::has_ended(snapshot);

    let job = Job::new(snapshot, threads);
    let stopped = job.ranks_with(|thread| thread.state == ThreadState::Stopped);
    let (states, silent) = (States::new(snapshot), snapshot.with_gap(GapKind::Silent));
    let model = build_model(snapshot, messages, &states, &job, &stopped);
    // With a host lost, the network between the others is in doubt too.
    let stuck = match silent.is_empty() {
        true => proof::stuck(&states, &model, &stopped),
        false => RankSet::default(),
    };
    let deadlocked = &stuck - &model.finalizing;
    let failures = failures::find(snapshot, &job.leading, !job.in_mpi.is_empty());
    let fault = gpus::fault(snapshot, &job);
    // A rank that has failed is about to end the job; a faulted wave changes nothing in a proof.
    let is_proven = !deadlocked.is_empty() && failures.is_empty();
    let bad_exit = job_exit::finding(snapshot, &job);
    let verdict = if bad_exit.is_some() {
        Verdict::Crash
    } else if snapshot.finished {
        Verdict::Finished
    } else if !failures.is_empty() || fault.is_some() {
        Verdict::Crash
    } else if !deadlocked.is_empty() {
        Verdict::Deadlock
    } else if !progressing.is_empty() || (nobody_waits && !moving.is_empty()) {
        Verdict::Running
    } else {
        Verdict::Stalled
    };

    let present = |causes: Vec<Cause>, behind: &RankSet| {
        let waiting = behind - &RankSet::union_of(causes.iter().map(|cause| &cause.culprits));
        let findings = causes
            .into_iter()
            .map(|cause| evidence::finding(snapshot, &job, &model, cause, waiting.clone()));
        findings.collect::<Vec<_>>()
    };
    let locked = threads::cycles(snapshot, &stuck);
    let mut findings = match verdict {
        _ if bad_exit.is_some() => Vec::from_iter(bad_exit),
        Verdict::Finished => Vec::new(),
        Verdict::Crash if is_proven => {
            let causes = root_causes::find(snapshot, (&model, &job), &stuck, locked).0;
            fault
                .into_iter()
                .chain(present(causes, &job.in_mpi))
                .collect()
        }
        // A GPU's runtime aborts the rank once a wave has faulted.
        Verdict::Crash => fault
            .into_iter()
            .chain(present(failures, &job.observed))
            .collect(),
        Verdict::Stalled if job.observed.is_empty() && !snapshot.gpus.read.is_empty() => {
            vec![gpus::kernels(
                snapshot,
                &job,
                &snapshot.gpus.read,
                &RankSet::default(),
            )]
        }
        Verdict::Running => {
            let mut findings = present(Vec::from_iter(locked), &RankSet::default());
            findings.extend(job.note_laggards(&moving));
            findings
        }
        Verdict::Deadlock | Verdict::Stalled => {
            let (causes, ends) = root_causes::find(snapshot, (&model, &job), &stuck, locked);
            let explained = RankSet::union_of(causes.iter().map(|cause| &cause.culprits));
            let stopped_first = verdict == Verdict::Stalled && !stopped.is_empty();
            let suspects = match ends.clone() {
                None if causes.is_empty() || stopped_first => job.explain_stall(None),
                ends => job.explain_stall(Some(&RankSet::union_of([
                    &(&ends.unwrap_or_default() - &explained),
                    &stopped,
                ]))),
            };
            let mut findings = present(
                causes,
                &(&job.in_mpi - &RankSet::union_of(suspects.iter().map(|f| &f.culprits))),
            );
            let (first, last): (Vec<_>, Vec<_>) = suspects
                .into_iter()
                .partition(|f| stopped_first && f.kind == Kind::Stopped);
            findings.splice(..0, first);
            findings.extend(last);
            if findings.is_empty() {
                findings = job.explain_stall(None);
            }
            unknown_waits::narrow(snapshot, &job, (&model, ends.as_ref()), &mut findings);
            findings
        }
    };

    own_faults::acquit(snapshot, &mut findings);
    python::blame_failures(snapshot, &job, verdict, &mut findings);
    python::blame_gil(snapshot, &job, &mut findings);

    let is_stalled = verdict == Verdict::Stalled;
    if let Some(first) = findings.first_mut()
        && is_stalled
        && job.observed.is_subset(&job.in_mpi)
    {
        first.evidence.extend(doubts::evidence(snapshot));
    }
    if let Some(mismatch) = gpus::collective_mismatch(snapshot, &job).filter(|_| is_stalled) {
        // The kernels of the others only wait for these ranks.
        findings.retain(|f| f.kind != Kind::GpuKernel || f.culprits.is_subset(&mismatch.culprits));
        findings.insert(0, mismatch);
    }
    let behind = if is_stalled {
        &job.in_mpi - &silent
    } else {
        RankSet::default()
    };
    let outer = [
        (!silent.is_empty()).then(|| whole_job::silent_hosts(snapshot, &job, &silent, behind)),
        (!states.isolated.is_empty())
            .then(|| whole_job::separate_worlds(snapshot, &job, &states.isolated)),
    ];
    let outer = Vec::from_iter(outer.into_iter().flatten());
    if !outer.is_empty() {
        findings.retain(|finding| !finding.kind.is_guess());
        // Nobody waits for a rank that is a job of its own.
        findings.retain(|f| f.kind != Kind::OutsideMpi || !f.culprits.is_subset(&states.isolated));
        let at = if is_stalled { 0 } else { findings.len() };
        findings.splice(at..at, outer);
    }
    if is_stalled && !snapshot.knows_size() {
        whole_job::allow_for_unseen_ranks(&job, &mut findings);
    }
    if verdict != Verdict::Running {
        handling::point_out(snapshot, &mut findings);
    }
    let unread = &(&job.on_gpu() - &snapshot.gpus.read) - &snapshot.with_gap(GapKind::Waves);
    Diagnosis {
        unread_gpus: unread,
        verdict,
        findings,
        moving,
        progressing,
        is_wholly_deadlocked: is_proven
            && snapshot.knows_size()
            && stuck.len() == u64::from(snapshot.size),
        deadlocked,
    }
}
