//! The snapshot of a job that is over, from its status and from what the watchers last saw.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use whyhang_model::{ExitStatus, JobExit, RankEnd, RankSet, Snapshot};

/// Ranks that are killed together go up to this far apart, since each needs a processor to die.
const SPREAD: Duration = Duration::from_millis(500);

pub fn snapshot(status: ExitStatus, mut ends: Vec<RankEnd>) -> Snapshot {
    // Of the jobs that a script has started, the one that ended last counts.
    ends.sort_by_key(|end| Reverse(end.missed_ago));
    let size = ends.last().map_or(0, |last| last.size);
    let own = ends.into_iter().filter(|end| end.size == size);
    let ends = BTreeMap::from_iter(own.map(|end| (end.rank, end)));

    let earliest = ends.values().map(|end| end.missed_ago).max();
    let may_be_first = |end: &&RankEnd| {
        (end.seen_ago).is_none_or(|seen| Some(seen.saturating_add(SPREAD)) > earliest)
    };
    let first = ends
        .values()
        .filter(may_be_first)
        .map(|end| end.rank)
        .collect();
    let mut ranks = BTreeMap::<_, RankSet>::new();
    for (rank, end) in ends {
        ranks.entry(end.state).or_default().insert(rank);
    }
    Snapshot {
        size,
        finished: true,
        exit: Some(JobExit {
            status,
            ranks,
            first,
        }),
        ..Snapshot::default()
    }
}

#[cfg(test)]
mod tests {
    use whyhang_model::{LastSeen, LastState, Rank};

    use super::*;

    /// Each rank was last seen, and then missed, so many milliseconds ago.
    fn first_of(times: &[(u64, u64)]) -> String {
        let ends = times
            .iter()
            .zip(0..)
            .map(|(&(seen, missed), rank)| RankEnd {
                rank: Rank(rank),
                size: times.len() as u32,
                state: match missed {
                    0 if seen == 0 => LastState::Alive,
                    _ => LastState::Vanished(LastSeen::OutsideMpi),
                },
                seen_ago: Some(Duration::from_millis(seen)),
                missed_ago: Duration::from_millis(missed),
            });
        let exit = snapshot(ExitStatus::Code(1), ends.collect()).exit;
        exit.unwrap().first.to_string()
    }

    #[test]
    fn a_rank_is_first_only_if_the_others_were_seen_well_after_its_end() {
        assert_eq!(first_of(&[(100, 0), (1100, 1000), (100, 0)]), "1");
        assert_eq!(first_of(&[(100, 0), (300, 200), (100, 0)]), "0-2");
        // Those that are still there may have been killed at the same moment.
        assert_eq!(first_of(&[(0, 0), (100, 10), (0, 0)]), "0-2");
        // A watcher that was starved does not know when its rank went.
        assert_eq!(first_of(&[(3000, 0), (1100, 1000), (100, 0)]), "0-1");
    }
}
