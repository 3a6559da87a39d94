//! A rank that has failed, and then hangs or dies on its way out: by a C++ exception, a signal whose
//! handler has not returned, or Fortran's runtime.

mod groups;
mod words;

use whyhang_analysis::stacks::job_threads::JobThreads;
use whyhang_analysis::wording::english;
use whyhang_model::EarlierFailureKind::{Exception, FailedCheck, RuntimeError, Signal, Stop};
use whyhang_model::ExceptionStage::{Finished, Handled, InFlight, Uncaught};
use whyhang_model::{FailureCause, Motion, RankSet, Snapshot, ThreadState};

use self::groups::Failed;
use super::failures::{self, SIGABRT};
use crate::findings::context::Context;
use crate::findings::{Finding, FindingKind, Verdict};

const MAX_FINDINGS: usize = 3;
const MAX_MENTIONS: usize = 2;

/// Findings in which the side that waits may as well be at fault.
const TWO_SIDED: &[FindingKind] = &[
    FindingKind::CollectiveMismatch,
    FindingKind::SkippedCollectiveIo,
    FindingKind::CommunicatorCreation,
    FindingKind::NoPartner,
    FindingKind::Polling,
];

/// Whether a rank stays in the handler of a fatal signal.
pub fn has_crashed_rank(snapshot: &Snapshot, job: &JobThreads) -> bool {
    let mut groups = Failed::all(snapshot).into_iter();
    groups.any(|group| !stuck_in_handler(&group, snapshot, job).is_empty())
}

/// A handler may be about to repair its fault, as a JIT compiler's does. That of `abort` cannot.
fn stuck_in_handler(group: &Failed, snapshot: &Snapshot, job: &JobThreads) -> RankSet {
    match group.kind() {
        Signal { number, .. } if *number == SIGABRT => {
            &group.ranks - &job.ranks_with(|thread| thread.motion == Motion::Progressing)
        }
        Signal { .. } if snapshot.sampling.samples > 1 || !snapshot.cores.is_empty() => {
            // It may wait for another thread to do the repair.
            let has_worker = job.ranks_with(|it| !it.is_main && it.state == ThreadState::Running);
            let is_main_waiting =
                job.ranks_with(|it| it.is_main && it.state != ThreadState::Running);
            &(&group.ranks - &job.moving()) - &(&has_worker & &is_main_waiting)
        }
        _ => RankSet::default(),
    }
}

/// The ranks that hang after their failure. Those that die of it are left to [`explain`].
pub fn find<'a>(context: &Context<'a, '_>) -> Vec<Finding<'a>> {
    let &Context { snapshot, job, .. } = context;
    let groups = Failed::all(snapshot);
    if groups.is_empty()
        || matches!(
            context.verdict,
            Verdict::Running | Verdict::Finished | Verdict::Unsafe
        )
    {
        return Vec::new();
    }
    let mut explained: RankSet = failures::recorded(snapshot, job).map(|it| it.1).collect();
    let mut causes = Vec::new();
    for group in &groups {
        let is_odd = group.ranks != job.observed;
        let ranks = match group.kind() {
            _ if !group.ranks.is_disjoint(&explained) => continue,
            Signal { .. } => stuck_in_handler(group, snapshot, job),
            Exception {
                stage: Uncaught, ..
            }
            | RuntimeError => group.ranks.clone(),
            // One sample may show any rank in the midst of an everyday exception.
            Exception {
                stage: InFlight, ..
            } if is_odd && context.is_crashing() => &group.ranks & &job.in_mpi,
            Exception {
                stage: InFlight, ..
            }
            | Stop { .. }
                if is_odd && !context.is_crashing() =>
            {
                group.ranks.clone()
            }
            _ => continue,
        };
        if !ranks.is_empty() {
            explained |= &ranks;
            causes.push(group.among(&ranks));
        }
    }
    let waiting = &job.observed - &explained;
    let unlisted = RankSet::union_of(causes.iter().skip(MAX_FINDINGS).map(|it| &it.ranks));
    let findings = causes.iter().take(MAX_FINDINGS).map(|cause| {
        let kind = cause
            .finding_kind()
            .unwrap_or(FindingKind::UncaughtException);
        let mut finding = Finding::new(job, kind, cause.ranks.clone(), waiting.clone());
        finding.unlisted_culprits = unlisted.clone();
        words::lead_with(cause, None, snapshot, &mut finding);
        finding
    });
    findings.collect()
}

/// A failure that came first is what the other ranks' errors follow from.
pub fn is_consequence(_: &Context, finding: &Finding) -> bool {
    finding.kind != FindingKind::GpuFault
}

/// Leads a finding with the failure that its culprits had met before, or else mentions that.
pub fn explain<'a>(context: &Context<'a, '_>, findings: &mut [&mut Finding<'a>]) {
    let &Context { snapshot, job, .. } = context;
    let groups = Failed::all(snapshot);
    if groups.is_empty() || context.verdict == Verdict::Running {
        return;
    }
    for (index, finding) in findings.iter_mut().enumerate() {
        let ending = ending_of(context, finding);
        let mut causes = groups.iter().filter_map(|group| match ending {
            Some(ending) if finding.culprits.is_subset(&group.ranks) && leads_to(group, ending) => {
                Some(group.among(&finding.culprits))
            }
            None if index == 0 && is_in_catch_block(group, finding, job) => Some(group.clone()),
            _ => None,
        });
        let cause = causes.next();
        if let Some(cause) = &cause {
            let kind = cause.finding_kind().unwrap_or(finding.kind);
            let involved = RankSet::union_of([&finding.culprits, &finding.waiting]);
            let new = Finding::new(job, kind, cause.ranks.clone(), &involved - &cause.ranks);
            let old = std::mem::replace(&mut **finding, new);
            finding.flags_guessed_numbers = old.flags_guessed_numbers;
            if ending.is_none() {
                finding.evidence = old.evidence;
                finding.evidence.insert(0, english::sentence(&old.summary));
                finding.mentions = old.origins;
            }
            words::lead_with(cause, ending, snapshot, finding);
        }
        let is_told = |group: &Failed| match &cause {
            Some(cause) => cause.is_part_of(group),
            None => group.finding_kind() == Some(finding.kind) && *group.kind() != FailedCheck,
        };
        let others = groups
            .iter()
            .filter(|group| !is_told(group) && is_notable(group, finding, index, job));
        for group in Vec::from_iter(others.take(MAX_MENTIONS)) {
            words::mention(group, finding);
        }
    }
}

/// How the culprits are ending, if that is what the finding is about.
fn ending_of(context: &Context, finding: &Finding) -> Option<FailureCause> {
    use FindingKind::{Abort, EarlyLeaver, FatalSignal};
    let is_about_end =
        context.is_crashing() && matches!(finding.kind, Abort | EarlyLeaver | FatalSignal);
    let mut all = is_about_end.then(|| failures::recorded(context.snapshot, context.job))?;
    let (failure, _) = all.find(|&(_, rank)| finding.culprits.contains(rank))?;
    Some(failure.cause)
}

fn leads_to(group: &Failed, ending: FailureCause) -> bool {
    let is_fault = matches!(ending, FailureCause::Signal { number, .. } if number != SIGABRT);
    match group.kind() {
        Signal { .. } | Stop { .. } | RuntimeError => true,
        Exception {
            stage: Finished { .. },
            ..
        } => false,
        Exception { .. } | FailedCheck => !is_fault,
    }
}

/// Whether some ranks handle an exception, and the waits point to them.
fn is_in_catch_block(group: &Failed, finding: &Finding, job: &JobThreads) -> bool {
    let is_about_waits = finding.kind > FindingKind::FailedJob;
    let is_two_sided = TWO_SIDED.contains(&finding.kind) || finding.kind.is_guess();
    matches!(group.kind(), Exception { stage: Handled, .. })
        && is_about_waits
        && group.ranks != job.observed
        && (is_two_sided || !group.ranks.is_disjoint(&finding.culprits))
}

/// Whether it adds something to a finding that does not lead with it.
fn is_notable(group: &Failed, finding: &Finding, index: usize, job: &JobThreads) -> bool {
    let is_culprits = !group.ranks.is_disjoint(&finding.culprits);
    let is_odd = group.ranks != job.observed;
    match group.kind() {
        Exception {
            stage: Finished { .. },
            ..
        } => is_odd && (is_culprits || (index == 0 && words::has_just_finished(group))),
        Exception { stage: Handled, .. } => is_culprits || (index == 0 && is_odd),
        Exception { .. } | FailedCheck | Stop { .. } | RuntimeError => is_culprits,
        Signal { .. } => false,
    }
}
