//! The wait source for threads that wait for other threads of their rank: for a mutex, a join,
//! the GIL or a thread pool.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use whyhang_model::{FoldedPeer, Pid, RankState, ThreadWait, Wait};

use super::Evidence;
use super::graph::{LockCycle, WaitGraph, WokenBy};
use super::states::StateClass;

pub(super) fn add_waits<'a>(evidence: &Evidence<'a, '_>, waits: &mut WaitGraph<'a>) {
    // Ranks that differ in other ways share their threads, which then are looked at once.
    let mut known = HashMap::default();
    for &StateClass { state, ranks, .. } in &evidence.states.all {
        let (woken_by, cycle) = (known.entry(state.threads.as_ptr()))
            .or_insert_with(|| (woken_by(&state.threads), first_cycle(state)));
        waits.woken_by.push(Rc::clone(woken_by));
        (waits.lock_cycles).extend(cycle.as_ref().map(|cycle| LockCycle {
            ranks,
            threads: cycle.len(),
        }));
    }
}

fn woken_by(threads: &[ThreadWait]) -> Rc<[WokenBy]> {
    let numbers: HashMap<_, _> = threads.iter().map(|thread| thread.tid).zip(0..).collect();
    let woken_by = threads.iter().map(|thread| match thread.wait {
        // Some programs lock twice, and have another thread unlock.
        Wait::Mutex { owner, .. } if owner == thread.tid => WokenBy::AnyThread,
        Wait::Team => WokenBy::AnyThread,
        Wait::Mutex { owner: other, .. } | Wait::Join(other) | Wait::Gil(other) => {
            (numbers.get(&other)).map_or(WokenBy::Itself, |&at| WokenBy::Thread(at))
        }
        _ => WokenBy::Itself,
    });
    woken_by.collect()
}

fn awaited(wait: &Wait) -> Option<Pid> {
    match *wait {
        Wait::Mutex { owner: other, .. } | Wait::Join(other) | Wait::Gil(other) => Some(other),
        _ => None,
    }
}

/// Its threads, in the order in which they wait for each other.
fn first_cycle(state: &RankState<FoldedPeer>) -> Option<Vec<Pid>> {
    let edges = state
        .threads
        .iter()
        .filter_map(|thread| Some((thread.tid, awaited(&thread.wait)?)));
    let (next, mut visited): (HashMap<_, _>, _) = (edges.clone().collect(), HashSet::default());
    edges.into_iter().find_map(|(start, _)| {
        let chain = std::iter::successors(Some(start), |tid| next.get(tid).copied());
        let path: Vec<_> = chain.take_while(|&tid| visited.insert(tid)).collect();
        let closing = next.get(path.last()?)?;
        Some(path[path.iter().position(|tid| tid == closing)?..].to_vec())
    })
}
