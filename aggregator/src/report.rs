//! One diagnosis of a snapshot, and the answers that can be had from it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use whyhang_model::gap::CheckReason;
use whyhang_model::{Divergence, GapKind, RankSet, Snapshot};

use whyhang_analysis::messages::Messages;
use whyhang_analysis::stacks;
use whyhang_analysis::stacks::StackGroup;
use whyhang_analysis::stacks::frames::Detail;
use whyhang_analysis::stacks::waves;
use whyhang_analysis::stacks::waves::WaveGroup;
use whyhang_analysis::training::is_training_job;
use whyhang_analysis::waits::blocked_ranks;
use whyhang_analysis::waits::blocked_ranks::BlockedRanks;
use whyhang_analysis::waits::doubts;
use whyhang_analysis::wording::gaps::check::unchecked_jobs;
use whyhang_analysis::wording::gaps::explain_in_job;
use whyhang_analysis::wording::gaps::{ExplainedGap, Explanation};
use whyhang_diagnosis::findings::{self, Diagnosis, FindingKind, Verdict};

/// [`Report::new`] makes the diagnosis. What only a rendered report needs is worked out when it is
/// first asked for, so a caller that wants only the verdict does not pay for it.
pub struct Report<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) detail: Detail,
    analysis: Arc<Analysis<'a>>,
    stacks: OnceLock<Vec<StackGroup<'a>>>,
}

/// The part of a report that does not depend on its [`Detail`].
struct Analysis<'a> {
    messages: Messages<'a>,
    diagnosis: Diagnosis<'a>,
    waves: OnceLock<Vec<WaveGroup<'a>>>,
    gaps: OnceLock<Vec<(ExplainedGap, RankSet)>>,
}

impl<'a> Report<'a> {
    pub fn new(snapshot: &'a Snapshot, detail: Detail) -> Self {
        let messages = Messages::new(snapshot);
        let analysis = Analysis {
            diagnosis: findings::diagnose(snapshot, &messages),
            messages,
            waves: OnceLock::new(),
            gaps: OnceLock::new(),
        };
        Self {
            snapshot,
            detail,
            analysis: Arc::new(analysis),
            stacks: OnceLock::new(),
        }
    }

    /// The same diagnosis, to be shown in another detail.
    pub fn with_detail(&self, detail: Detail) -> Self {
        Self {
            snapshot: self.snapshot,
            detail,
            analysis: self.analysis.clone(),
            stacks: OnceLock::new(),
        }
    }

    pub fn snapshot(&self) -> &'a Snapshot {
        self.snapshot
    }

    pub fn verdict(&self) -> Verdict {
        self.diagnosis().verdict
    }

    /// The ranks that are proven never to go on.
    pub fn deadlocked(&self) -> &RankSet {
        &self.diagnosis().deadlocked
    }

    /// Whether the proof covers every rank that has not finalized.
    pub fn is_wholly_deadlocked(&self) -> bool {
        self.diagnosis().is_wholly_deadlocked
    }

    /// Whether something outside MPI, such as a watchdog thread, could still end a deadlocked job.
    pub fn may_end_by_itself(&self) -> bool {
        doubts::may_end_by_itself(self.snapshot)
    }

    /// The ranks whose work may end a stall.
    pub fn awaited_workers(&self) -> RankSet {
        findings::slow_work::awaited_workers(self.snapshot, self.diagnosis())
    }

    pub fn blocked_ranks(&self) -> BlockedRanks {
        blocked_ranks::find(self.snapshot, self.messages())
    }

    /// Whether the job is deadlocked, or stalled for a reason that is more than a guess.
    pub fn explains_hang(&self) -> bool {
        let mut first = self.diagnosis().findings.iter().take(1);
        match self.verdict() {
            Verdict::Stalled => first.any(|finding| !finding.kind.is_guess()),
            verdict => verdict == Verdict::Deadlock,
        }
    }

    /// The first finding in one sentence.
    pub fn summary(&self) -> &str {
        let first = self.diagnosis().findings.first();
        first.map_or("", |finding| &finding.summary)
    }

    /// Those of the first finding.
    pub fn culprits(&self) -> Option<&RankSet> {
        Some(&self.diagnosis().findings.first()?.culprits)
    }

    /// The same, but none where that finding only says that no rank stands out.
    pub fn suspects(&self) -> Option<&RankSet> {
        let first = self.diagnosis().findings.first()?;
        (first.kind != FindingKind::NoOddRank).then_some(&first.culprits)
    }

    /// Those of the first findings, and the loops that may be livelocks, as far as the snapshot has
    /// no decision for them. Agents can supply it.
    pub fn open_divergences(&self) -> Vec<Divergence> {
        const MAX: usize = 3;
        let findings = self.diagnosis().findings.iter();
        let all = findings.filter_map(|finding| finding.divergence.as_ref());
        let loops = findings::loop_questions(self.snapshot);
        let all = all.take(MAX).chain(&loops);
        let open = all.filter(|it| !self.snapshot.decisions.contains_key(it));
        Vec::from_iter(BTreeSet::from_iter(open).into_iter().cloned())
    }

    /// Whether the job ran under `whyhang check`, and no gap has cut that short.
    pub fn is_wholly_checked(&self) -> bool {
        (self.diagnosis().check.as_ref()).is_some_and(|check| check.is_whole)
    }

    pub(crate) fn has_finished(&self) -> bool {
        matches!(self.verdict(), Verdict::Finished | Verdict::Unsafe)
    }

    pub fn has_livelock(&self) -> bool {
        (self.diagnosis().findings.iter()).any(|it| it.kind == FindingKind::Livelock)
    }

    pub(crate) fn diagnosis(&self) -> &Diagnosis<'a> {
        &self.analysis.diagnosis
    }

    pub(crate) fn messages(&self) -> &Messages<'a> {
        &self.analysis.messages
    }

    pub(crate) fn stacks(&self) -> &[StackGroup<'a>] {
        self.stacks
            .get_or_init(|| stacks::group(self.snapshot, self.detail))
    }

    pub(crate) fn waves(&self) -> &[WaveGroup<'a>] {
        self.analysis
            .waves
            .get_or_init(|| waves::group(self.snapshot, None))
    }

    pub(crate) fn gaps(&self) -> impl Iterator<Item = (&ExplainedGap, &RankSet)> {
        let gaps = self.analysis.gaps.get_or_init(|| {
            let mut reasons = Cow::Borrowed(&self.messages().gaps);
            // A job that hangs or has crashed is known to be unfinished.
            if self.snapshot.check.is_some() && !self.has_finished() {
                reasons.to_mut().remove(&CheckReason::UnfinishedTrace.gap());
            }
            let mut gaps = Vec::from_iter(explain_in_job(self.snapshot, &reasons));
            if is_training_job(self.snapshot) {
                gaps.retain(|(gap, _)| gap.kind != GapKind::Queues);
            }
            let unread = &self.diagnosis().unread_gpus;
            let unrequested = ExplainedGap {
                kind: GapKind::Waves,
                why: "the rank waits on a GPU, which was not read".to_owned(),
                remedy: "Add --gpu to see where its waves are.".to_owned(),
            };
            gaps.extend((!unread.is_empty()).then(|| (unrequested, unread.clone())));
            if let Some(Explanation { why, remedy }) =
                self.snapshot.check.as_ref().and_then(unchecked_jobs)
            {
                let kind = GapKind::Check;
                gaps.push((ExplainedGap { kind, why, remedy }, RankSet::default()));
            }
            // Only the first few are shown.
            gaps.sort_by_key(|(gap, _)| matches!(gap.kind, GapKind::Symbols | GapKind::Queues));
            gaps
        });
        gaps.iter().map(|(gap, ranks)| (gap, ranks))
    }

    /// The ranks that pictures mark. Where no rank stands out, that is none and not all.
    pub(crate) fn blamed(&self) -> RankSet {
        let findings = self.diagnosis().findings.iter();
        let blaming = findings.filter(|finding| finding.kind != FindingKind::NoOddRank);
        RankSet::union_of(blaming.map(|finding| &finding.culprits))
    }

    /// The ranks of which nothing was seen.
    pub(crate) fn unread(&self) -> RankSet {
        &(&RankSet::from(0..self.snapshot.size) - &self.snapshot.observed())
            - &self.snapshot.gpus.read
    }
}
