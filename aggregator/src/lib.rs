//! Pure functions from a snapshot to merged stacks, findings and rendered reports.

mod diagnosis;
mod diff;
mod messages;
mod phrase;
mod position;
mod render;
mod spot;
mod stacks;
mod tree;
pub mod values;
mod view;
mod waves;
pub mod wording;

pub use diagnosis::Verdict;
pub use diff::Diff;
pub use render::answers;
pub use view::Detail;
use whyhang_model::{GapKind, RankSet, Snapshot};

use crate::diagnosis::{Diagnosis, Kind};
use crate::messages::Messages;
use crate::stacks::StackGroup;
use crate::waves::WaveGroup;
use crate::wording::gaps::{ExplainedGap, explain_all};

pub struct Report<'a> {
    snapshot: &'a Snapshot,
    detail: Detail,
    diagnosis: Diagnosis<'a>,
    stacks: Vec<StackGroup<'a>>,
    waves: Vec<WaveGroup<'a>>,
    messages: Messages<'a>,
    gaps: Vec<(ExplainedGap, RankSet)>,
}

impl<'a> Report<'a> {
    pub fn new(snapshot: &'a Snapshot, detail: Detail) -> Self {
        let messages = Messages::new(snapshot);
        let diagnosis = diagnosis::diagnose(snapshot, &messages);
        let unasked = (diagnosis.unread_gpus.iter()).map(|(gap, ranks)| (gap, ranks));
        let mut gaps = Vec::from_iter(explain_all(&snapshot.gaps));
        gaps.extend(explain_all(unasked));
        // Only the first few are shown.
        gaps.sort_by_key(|(gap, _)| matches!(gap.kind, GapKind::Symbols | GapKind::Queues));
        Self {
            gaps,
            snapshot,
            detail,
            diagnosis,
            stacks: stacks::group(snapshot, detail),
            waves: waves::group(snapshot, None),
            messages,
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.diagnosis.verdict
    }

    /// The ranks that are proven never to go on.
    pub fn deadlocked(&self) -> &RankSet {
        &self.diagnosis.deadlocked
    }

    /// Whether it is proven that the job as a whole will get no further.
    pub fn is_hopeless(&self) -> bool {
        self.diagnosis.is_hopeless
    }

    /// Whether something outside MPI, such as a watchdog thread, could still end a hopeless job.
    pub fn may_end_by_itself(&self) -> bool {
        diagnosis::doubts::may_end_by_itself(self.snapshot)
    }

    /// The ranks whose work may end a stall.
    pub fn awaited_workers(&self) -> RankSet {
        diagnosis::slow_work::awaited_workers(self.snapshot, &self.diagnosis)
    }

    /// The first finding in one sentence.
    pub fn summary(&self) -> &str {
        self.diagnosis
            .findings
            .first()
            .map_or("", |finding| &finding.summary)
    }

    /// Those of the first finding.
    pub fn culprits(&self) -> Option<&RankSet> {
        Some(&self.diagnosis.findings.first()?.culprits)
    }

    fn gaps(&self) -> impl Iterator<Item = (&ExplainedGap, &RankSet)> {
        self.gaps.iter().map(|(gap, ranks)| (gap, ranks))
    }

    /// The ranks that pictures mark. Where no rank stands out, that is none and not all.
    fn blamed(&self) -> RankSet {
        let findings = self.diagnosis.findings.iter();
        let blaming = findings.filter(|finding| finding.kind != Kind::NoOddRank);
        RankSet::union_of(blaming.map(|finding| &finding.culprits))
    }

    /// The ranks of which nothing was seen.
    fn unread(&self) -> RankSet {
        &(&RankSet::from(0..self.snapshot.size) - &self.snapshot.observed())
            - &self.snapshot.gpus.read
    }

    /// With ANSI styles, which the writer strips where they are not wanted.
    pub fn text(&self) -> String {
        render::text::render(self)
    }

    pub fn json(&self) -> String {
        render::json::render(self)
    }

    /// One page that needs no other file.
    pub fn html(&self) -> String {
        render::html::render(self)
    }

    /// The merged stacks for Graphviz, with STAT's attributes.
    pub fn dot(&self) -> String {
        render::dot::render(self)
    }

    /// The stacks for flame-graph tools.
    pub fn folded(&self) -> String {
        render::folded::render(self)
    }
}
