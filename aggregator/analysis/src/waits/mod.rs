//! Who waits for whom, and which ranks can never continue.
//!
//! Each wait source adds what it knows to one wait-for graph. The proof runs before the sources
//! that prove nothing have added anything, so it cannot rest on them.

mod blocked_calls;
pub mod blocked_ranks;
pub mod calls;
pub mod counts;
pub mod cycles;
pub mod doubts;
mod gpus;
pub mod graph;
mod locks;
mod proof;
mod queues;
mod records;
mod states;
pub mod transfers;
pub mod uncompared;

use whyhang_model::{GapKind, Snapshot};

use self::graph::WaitGraph;
pub use self::records::shortfalls;
use self::states::StateClasses;
use crate::messages::Messages;
use crate::stacks::job_threads::JobThreads;

/// What the wait sources read.
struct Evidence<'a, 'e> {
    snapshot: &'a Snapshot,
    job: &'a JobThreads<'a>,
    messages: &'e Messages<'e>,
    states: &'e StateClasses<'a>,
}

/// Adds what ranks wait for. It leaves out the waits for which an earlier source is better evidence.
type WaitSource = for<'a> fn(&Evidence<'a, '_>, &mut WaitGraph<'a>);

/// `docs/proof.md` says why these may prove a deadlock.
const PROVING_SOURCES: [WaitSource; 2] = [records::add_waits, locks::add_waits];
/// These only explain a stall.
const EXPLAINING_SOURCES: [WaitSource; 2] = [queues::add_waits, gpus::add_waits];

pub fn build_graph<'a>(
    snapshot: &'a Snapshot,
    job: &'a JobThreads<'a>,
    messages: &Messages,
) -> WaitGraph<'a> {
    let states = StateClasses::new(snapshot);
    let evidence = Evidence {
        snapshot,
        job,
        messages,
        states: &states,
    };
    let mut waits = WaitGraph::default();
    for add_waits in PROVING_SOURCES {
        add_waits(&evidence, &mut waits);
    }
    // With a host lost, the network between the others is in doubt too.
    if snapshot.with_gap(GapKind::Silent).is_empty() {
        waits.stuck = proof::stuck_ranks(&states, &waits, &job.stopped);
    }
    for add_waits in EXPLAINING_SOURCES {
        add_waits(&evidence, &mut waits);
    }
    waits.evidence = Some((snapshot, states));
    waits
}
