//! Whether the ranks that a debugger has let run are blocked in MPI, and on whom.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{RankSet, Snapshot};

use super::build_graph;
use super::graph::WaitTarget;
use crate::messages::Messages;
use crate::stacks::describe::{activities, common_site};
use crate::stacks::job_threads::JobThreads;
use crate::stacks::position::Positions;

pub struct BlockedRanks {
    /// A thread stays in an MPI call or polls, and none gets anywhere.
    pub blocked: RankSet,
    /// It is known that their calls lack something, so these are not just slow.
    pub explained: RankSet,
    /// They are in `MPI_Init` or `MPI_Session_init`.
    pub starting: RankSet,
}

pub struct BlockedGroup {
    pub ranks: RankSet,
    /// `in MPI_Recv at halo.c:41`
    pub place: String,
    /// Empty if that is not known.
    pub awaited: RankSet,
}

pub fn find(snapshot: &Snapshot, messages: &Messages) -> BlockedRanks {
    let job = JobThreads::new(snapshot);
    let waits = build_graph(snapshot, &job, messages);
    let explained = match waits.waiters.ranks.is_empty() {
        true => RankSet::default(),
        false => RankSet::union_of([&waits.waiters.ranks, &waits.finalizing]),
    };
    BlockedRanks {
        blocked: job.blocked(),
        explained,
        starting: job.leading.ranks_where(|it| {
            it.call().is_some_and(|call| {
                call.name().starts_with("MPI_Init") || call.name() == "MPI_Session_init"
            })
        }),
    }
}

/// In the order of their first ranks.
pub fn groups(snapshot: &Snapshot, messages: &Messages, ranks: &RankSet) -> Vec<BlockedGroup> {
    let job = JobThreads::new(snapshot);
    let waits = build_graph(snapshot, &job, messages);
    let mut by_place = BTreeMap::<_, RankSet>::new();
    for (position, ranks) in job.leading.of(ranks).0 {
        let alone = Positions([(position, ranks.clone())].into());
        *by_place
            .entry(activities(&alone) + &common_site(&alone))
            .or_default() |= &ranks;
    }
    let wait = |(place, ranks): (String, RankSet)| {
        let (mut awaited, mut groups) = (RankSet::default(), BTreeSet::new());
        for (_, _, need) in waits.waiters.needs_of(&ranks) {
            match need.on {
                WaitTarget::Rank(rank) => awaited.insert(rank),
                WaitTarget::Group(index) if groups.insert(index) => {
                    awaited |= &waits.groups[index as usize]
                }
                WaitTarget::Group(_) => {}
            }
        }
        // `MPI_Finalize` waits for all who have not called it.
        if ranks.is_subset(&waits.finalizing) {
            awaited = &job.observed - &waits.finalizing;
        }
        BlockedGroup {
            ranks,
            place,
            awaited,
        }
    };
    let mut all = Vec::from_iter(by_place.into_iter().map(wait));
    all.sort_by_key(|wait| wait.ranks.first());
    all
}
