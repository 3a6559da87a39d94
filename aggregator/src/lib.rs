//! Pure functions from a snapshot to merged stacks, findings and rendered reports.

mod diagnosis;
mod messages;
mod phrase;
mod position;
mod render;
mod stacks;
mod tree;
pub mod values;
mod view;
mod waves;

use whyhang_protocol::{Gap, GapKind, RankSet, Snapshot};

pub use diagnosis::Verdict;
pub use render::answers;
pub use view::Detail;

use crate::diagnosis::Diagnosis;
use crate::messages::Messages;
use crate::stacks::StackGroup;
use crate::waves::WaveGroup;

pub struct Report<'a> {
    snapshot: &'a Snapshot,
    detail: Detail,
    diagnosis: Diagnosis<'a>,
    stacks: Vec<StackGroup<'a>>,
    waves: Vec<WaveGroup<'a>>,
    messages: Messages<'a>,
}

impl<'a> Report<'a> {
    pub fn new(snapshot: &'a Snapshot, detail: Detail) -> Self {
        let messages = Messages::new(snapshot);
        Self {
            snapshot,
            detail,
            diagnosis: diagnosis::diagnose(snapshot, &messages),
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

    fn gaps(&self) -> impl Iterator<Item = (&Gap, &RankSet)> {
        let unasked = self
            .diagnosis
            .unread_gpus
            .iter()
            .map(|(gap, ranks)| (gap, ranks));
        let mut gaps = Vec::from_iter(self.snapshot.gaps.iter().chain(unasked));
        // Only the first few are shown.
        gaps.sort_by_key(|(gap, _)| matches!(gap.kind, GapKind::Symbols | GapKind::Queues));
        gaps.into_iter()
    }

    /// With ANSI styles, which the writer strips where they are not wanted.
    pub fn text(&self) -> String {
        render::text::render(self)
    }

    pub fn json(&self) -> String {
        render::json::render(self)
    }
}
