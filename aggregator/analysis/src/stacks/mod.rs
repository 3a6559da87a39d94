//! What stacks show: their frames, where each rank stands, and the groups of ranks that look alike.

pub mod call_paths;
pub mod describe;
pub mod frames;
pub mod gil;
mod glue;
pub mod job_threads;
pub mod label;
pub mod position;
pub mod torch;
pub mod tree;
pub mod waves;

use std::collections::BTreeMap;

use whyhang_model::{Gil, RankSet, Snapshot};

use self::frames::{Detail, ShownFrame};

pub struct StackGroup<'a> {
    pub is_main: bool,
    pub frames: Vec<ShownFrame<'a>>,
    pub ranks: RankSet,
    /// Over all of these ranks.
    pub threads: u64,
}

/// By a group's `is_main` and frames, the ranks in which its thread stands so to Python's GIL.
pub fn with_gil(
    snapshot: &Snapshot,
    detail: Detail,
    gil: Gil,
) -> BTreeMap<(bool, Vec<ShownFrame<'_>>), RankSet> {
    let mut groups = BTreeMap::<_, RankSet>::new();
    for ((thread, _), ranks) in &snapshot.threads {
        if thread.gil() == Some(gil) {
            let frames = frames::frames(&snapshot.symbols, &thread.frames, detail);
            *groups.entry((thread.is_main, frames)).or_default() |= ranks;
        }
    }
    groups
}

/// Main threads first, and each kind in the order of its frames.
pub fn group(snapshot: &Snapshot, detail: Detail) -> Vec<StackGroup<'_>> {
    let mut groups = BTreeMap::<_, (RankSet, u64)>::new();
    for ((thread, copies), ranks) in &snapshot.threads {
        let frames = frames::frames(&snapshot.symbols, &thread.frames, detail);
        let is_idle_helper = !thread.is_main && !frames.iter().any(ShownFrame::is_programs);
        if detail == Detail::Full || !is_idle_helper {
            let (members, threads) = groups.entry((!thread.is_main, frames)).or_default();
            *members |= ranks;
            *threads = threads.saturating_add(ranks.len() * u64::from(*copies));
        }
    }
    let groups = groups.into_iter();
    groups
        .map(|((is_other, frames), (ranks, threads))| StackGroup {
            is_main: !is_other,
            frames,
            ranks,
            threads,
        })
        .collect()
}
