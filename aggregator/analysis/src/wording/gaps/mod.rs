//! Why something could not be read, and what to do about it.

pub mod binary;
pub mod check;
mod gpu;
pub mod host;
pub mod postmortem;
pub mod process;
pub mod queues;
pub mod sampling;
pub mod training;

use std::collections::BTreeMap;

use whyhang_model::gap::{OwnFault, Reason};
use whyhang_model::{Gap, GapKind, RankSet, Snapshot};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Explanation {
    /// A clause, with no capital and no full stop.
    pub why: String,
    /// Whole sentences.
    pub remedy: String,
}

impl Explanation {
    pub fn new(why: impl Into<String>, remedy: impl Into<String>) -> Self {
        let (why, remedy) = (why.into(), remedy.into());
        Self { why, remedy }
    }
}

impl std::fmt::Display for Explanation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}. {}", self.why, self.remedy)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ExplainedGap {
    pub kind: GapKind,
    pub why: String,
    pub remedy: String,
}

/// Sorted by kind and then by their words. Gaps that read the same are joined.
pub fn explain_all<'a>(
    gaps: impl IntoIterator<Item = (&'a Gap, &'a RankSet)>,
) -> BTreeMap<ExplainedGap, RankSet> {
    let mut all = BTreeMap::<_, RankSet>::new();
    for (gap, ranks) in gaps {
        let (kind, Explanation { why, remedy }) = (gap.kind, explain(&gap.reason));
        *all.entry(ExplainedGap { kind, why, remedy }).or_default() |= ranks;
    }
    all
}

/// The same, but a rank that has the recorder is not told to get it.
pub fn explain_in_job(
    snapshot: &Snapshot,
    gaps: &BTreeMap<Gap, RankSet>,
) -> BTreeMap<ExplainedGap, RankSet> {
    let records = snapshot.records().filter(|(record, _)| record.complete);
    let recorded = RankSet::union_of(records.map(|(_, ranks)| ranks));
    let mut all = BTreeMap::<_, RankSet>::new();
    for (gap, ranks) in gaps {
        let (kind, Explanation { why, remedy }) = (gap.kind, explain(&gap.reason));
        let covered = match &gap.reason {
            Reason::Queues(reason) if queues::needs_recorder(reason) => ranks & &recorded,
            _ => RankSet::default(),
        };
        let parts = [
            (remedy, ranks - &covered),
            (queues::RECORDED.to_owned(), covered),
        ];
        for (remedy, ranks) in parts.into_iter().filter(|(_, ranks)| !ranks.is_empty()) {
            let why = why.clone();
            *all.entry(ExplainedGap { kind, why, remedy }).or_default() |= &ranks;
        }
    }
    all
}

pub fn explain(reason: &Reason) -> Explanation {
    match reason {
        Reason::Worded { why, remedy } => Explanation::new(why, remedy),
        Reason::Unknown => Explanation::new(
            "the snapshot gives a reason that this whyhang does not know",
            "Upgrade whyhang.",
        ),
        Reason::OwnFault(fault) => explain_own_fault(fault),
        Reason::Binary(reason) => binary::explain(reason),
        Reason::Gpu(reason) => gpu::explain(reason),
        Reason::Host(reason) => host::explain(reason),
        Reason::Postmortem(reason) => postmortem::explain(reason),
        Reason::Process(reason) => process::explain(reason),
        Reason::Queues(reason) => queues::explain(reason),
        Reason::Sampling(reason) => sampling::explain(reason),
        Reason::FlightRecorder(reason) => training::explain(reason),
        Reason::Nccl(error) => training::explain_nccl(error),
        Reason::Check(reason) => check::explain(reason),
    }
}

pub fn explain_own_fault(fault: &OwnFault) -> Explanation {
    match fault {
        OwnFault::Panic(message) => Explanation::new(
            format!("a reader failed by a bug in whyhang, not in the job ({message})"),
            "Please report it, with the lines that the panic has printed.",
        ),
        OwnFault::NoThread => Explanation::new(
            "whyhang could not start a thread for a reader",
            "Raise `ulimit -u` and `ulimit -v`.",
        ),
    }
}
