//! Whether the ranks that a debugger has let run are blocked in MPI, and on whom.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_model::{Motion, RankSet, Snapshot};

use super::graph::Target;
use crate::findings::with_model;
use crate::messages::Messages;
use crate::stacks::describe::activities;
use crate::stacks::describe::common_site;
use crate::stacks::position;
use crate::stacks::position::Positions;

pub struct BlockedRanks {
    /// A thread stays in an MPI call or polls, and none gets anywhere.
    pub blocked: RankSet,
    /// It is known that their calls lack something, so these are not just slow.
    pub explained: RankSet,
    /// They are in `MPI_Init`.
    pub starting: RankSet,
}

pub struct Wait {
    pub ranks: RankSet,
    /// `in MPI_Recv at halo.c:41`
    pub place: String,
    /// Empty if that is not known.
    pub awaited: RankSet,
}

pub fn find(snapshot: &Snapshot, messages: &Messages) -> BlockedRanks {
    let with = |motions: [Motion; 2]| {
        let threads = position::program_threads(snapshot);
        RankSet::union_of(
            threads
                .filter(|it| motions.contains(&it.0.motion))
                .map(|it| it.2),
        )
    };
    let explained = with_model(snapshot, messages, |model| {
        match model.waiters.ranks.is_empty() {
            true => RankSet::default(),
            false => RankSet::union_of([&model.waiters.ranks, &model.finalizing]),
        }
    });
    BlockedRanks {
        blocked: &with([Motion::Waiting, Motion::Polling])
            - &with([Motion::Busy, Motion::Progressing]),
        explained,
        starting: Positions::leading(snapshot).ranks_where(|it| {
            it.call()
                .is_some_and(|call| call.name().starts_with("MPI_Init"))
        }),
    }
}

/// In the order of their first ranks.
pub fn waits(snapshot: &Snapshot, messages: &Messages, ranks: &RankSet) -> Vec<Wait> {
    let mut by_place = BTreeMap::<_, RankSet>::new();
    for (position, ranks) in Positions::leading(snapshot).of(ranks).0 {
        let alone = Positions([(position, ranks.clone())].into());
        *by_place
            .entry(activities(&alone) + &common_site(&alone))
            .or_default() |= &ranks;
    }
    let mut waits = with_model(snapshot, messages, |model| {
        let wait = |(place, ranks): (String, RankSet)| {
            let (mut awaited, mut groups) = (RankSet::default(), BTreeSet::new());
            for (_, _, need) in model.waiters.needs_of(&ranks) {
                match need.on {
                    Target::Rank(rank) => awaited.insert(rank),
                    Target::Group(index) if groups.insert(index) => {
                        awaited |= &model.groups[index as usize]
                    }
                    Target::Group(_) => {}
                }
            }
            // `MPI_Finalize` waits for all who have not called it.
            if ranks.is_subset(&model.finalizing) {
                awaited = &snapshot.observed() - &model.finalizing;
            }
            Wait {
                ranks,
                place,
                awaited,
            }
        };
        Vec::from_iter(by_place.into_iter().map(wait))
    });
    waits.sort_by_key(|wait| wait.ranks.first());
    waits
}
