//! Threads of one rank that wait for each other.

use whyhang_model::{Pid, RankSet, Snapshot, ThreadWait, Wait};

use super::Cause;
use crate::findings::FindingKind;
use whyhang_analysis::waits::graph::WaitGraph;
use whyhang_analysis::wording::english;
use whyhang_analysis::wording::english::agree;

/// A thread that locks twice is at fault only where nobody is left to unlock for it.
pub fn cause(waits: &WaitGraph) -> Option<Cause> {
    let cycles = waits.lock_cycles.iter().filter_map(|cycle| {
        let (ranks, length) = (cycle.ranks, cycle.threads);
        let ranks = if length > 1 {
            ranks.clone()
        } else {
            ranks & &waits.stuck
        };
        Some((ranks.first()?, length, ranks))
    });
    let cycles: Vec<_> = cycles.collect();
    let culprits = RankSet::union_of(cycles.iter().map(|cycle| &cycle.2));
    let ranks = english::ranks(&culprits);
    let summary = match cycles.iter().min_by_key(|cycle| cycle.0)?.1 {
        1 => format!("a thread of {ranks} waits for a mutex that it holds itself"),
        count => format!(
            "{count} threads of {}{ranks} wait for each other's mutexes",
            agree(&culprits, "", "each of ")
        ),
    };
    let next_step =
        format!("Take the locks in the same order in all threads of {ranks}, and each only once.");
    Some(Cause::new(
        FindingKind::MutexCycle,
        culprits,
        summary,
        next_step,
    ))
}

/// Who waits for which lock, in the first of `ranks` that has such a thread.
pub fn evidence(snapshot: &Snapshot, ranks: &RankSet) -> Vec<String> {
    const MAX_LINES: usize = 6;
    let locks = |thread: &ThreadWait| matches!(thread.wait, Wait::Mutex { .. });
    let locking = (snapshot.states.iter()).filter(|(state, _)| state.threads.iter().any(locks));
    let firsts = locking.filter_map(|(state, own)| Some(((own & ranks).first()?, state)));
    let Some((rank, state)) = firsts.min_by_key(|(rank, _)| *rank) else {
        return Vec::new();
    };
    let name = |tid: Pid| match state
        .threads
        .iter()
        .any(|thread| thread.tid == tid && thread.is_main)
    {
        true => format!("thread {tid} (main)"),
        false => format!("thread {tid}"),
    };
    let lines = state.threads.iter().filter_map(|thread| match thread.wait {
        Wait::Mutex { address, owner } => Some(format!(
            "In rank {rank}, {} waits for the mutex at {address:#x}, which {} holds.",
            name(thread.tid),
            name(owner)
        )),
        Wait::Gil(owner) => Some(format!(
            "In rank {rank}, {} waits for the GIL, which {} holds.",
            name(thread.tid),
            name(owner)
        )),
        _ => None,
    });
    lines.take(MAX_LINES).collect()
}
