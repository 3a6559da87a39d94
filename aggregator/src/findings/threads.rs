//! Threads of one rank that wait for each other.

use std::collections::{HashMap, HashSet};

use whyhang_model::{FoldedPeer, Pid, RankSet, RankState, Snapshot, ThreadWait, Wait};

use super::Kind;
use super::causes::Cause;
use crate::wording::english;
use crate::wording::english::agree;

fn awaited(wait: &Wait) -> Option<Pid> {
    match *wait {
        Wait::Mutex { owner: other, .. } | Wait::Join(other) | Wait::Gil(other) => Some(other),
        _ => None,
    }
}

/// The threads of the first cycle, in its order.
fn cycle(state: &RankState<FoldedPeer>) -> Option<Vec<Pid>> {
    let edges = state
        .threads
        .iter()
        .filter_map(|thread| Some((thread.tid, awaited(&thread.wait)?)));
    let (next, mut visited): (HashMap<_, _>, _) = (edges.clone().collect(), HashSet::new());
    edges.into_iter().find_map(|(start, _)| {
        let chain = std::iter::successors(Some(start), |tid| next.get(tid).copied());
        let path: Vec<_> = chain.take_while(|&tid| visited.insert(tid)).collect();
        let closing = next.get(path.last()?)?;
        Some(path[path.iter().position(|tid| tid == closing)?..].to_vec())
    })
}

/// A thread that locks twice is at fault only where nobody is left to unlock for it.
pub fn cycles(snapshot: &Snapshot, stuck: &RankSet) -> Option<Cause> {
    let cycles = snapshot.states.iter().filter_map(|(state, ranks)| {
        let length = cycle(state)?.len();
        let ranks = if length > 1 {
            ranks.clone()
        } else {
            ranks & stuck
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
    let next_step = "Take the locks in the same order in all threads, and each only once.";
    Some(Cause::new(Kind::MutexCycle, culprits, summary, next_step))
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
