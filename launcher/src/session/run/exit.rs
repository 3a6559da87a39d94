//! The snapshot of a job that is over, from its status and from what the watchers last saw.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use nix::libc::{SIGKILL, SIGTERM};
use whyhang_model::{ExitStatus, JobExit, RankEnd, RankSet, Snapshot, Symbols};

/// Ranks that are killed together go up to this far apart, since each needs a processor to die.
const SPREAD: Duration = Duration::from_millis(500);
/// Hosts count back from a request, which does not reach them at quite one moment.
const HOST_SKEW: Duration = Duration::from_millis(100);
const MAX_READINGS: usize = 3;

pub fn snapshot(status: ExitStatus, mut ends: Vec<RankEnd>) -> Snapshot {
    let mut symbols = Symbols::default();
    (ends.iter_mut()).for_each(|end| symbols.merge(std::mem::take(&mut end.symbols)));
    // Of the jobs that a script has started, the one that ended last counts.
    ends.sort_by_key(|end| Reverse(end.missed_ago));
    let size = ends.last().map_or(0, |last| last.size);
    let own = ends.into_iter().filter(|end| end.size == size);
    let ends = Vec::from_iter(BTreeMap::from_iter(own.map(|end| (end.rank, end))).into_values());

    let (mut first, is_narrow_lead) = first_to_go(&ends);
    let mut exit = JobExit {
        first: first.iter().map(|end| end.rank).collect(),
        is_narrow_lead,
        ..JobExit::new(status)
    };
    let resident = |end: &RankEnd| end.reading.memory.map(|memory| memory.last);
    first.sort_by_key(|end| Reverse(resident(end)));
    for end in first.into_iter().take(MAX_READINGS) {
        exit.readings.insert(end.rank, end.reading.clone());
    }
    let others = ends
        .iter()
        .filter(|end| !exit.readings.contains_key(&end.rank));
    exit.others_resident = others.filter_map(resident).max();
    for end in ends {
        exit.ranks.entry(end.state).or_default().insert(end.rank);
        if let Some(status) = end.status {
            let ranks: &mut RankSet = exit.statuses.entry(status).or_default();
            ranks.insert(end.rank);
        }
    }
    Snapshot {
        size,
        finished: true,
        exit: Some(exit),
        symbols,
        ..Snapshot::default()
    }
}

/// The ranks of which one went first, and whether nothing but their order sets that one apart.
fn first_to_go(ends: &[RankEnd]) -> (Vec<&RankEnd>, bool) {
    let lost = ends.iter().filter(|end| !end.has_ended_well);
    let earliest = lost.clone().map(|end| end.missed_ago).max();
    let is_within = |time: Duration, margin| Some(time.saturating_add(margin)) > earliest;
    let is_close = |end: &&RankEnd| end.seen_ago.is_none_or(|seen| is_within(seen, SPREAD));
    let close = Vec::from_iter(lost.clone().filter(is_close));
    let mut leaders = close.clone();
    leaders.retain(|end| match end.is_first_on_host {
        Some(is_first) => is_first && is_within(end.missed_ago, HOST_SKEW),
        None => true,
    });
    let is_killed = |end: &RankEnd| {
        end.status
            .is_none_or(|it| it == ExitStatus::Signal(SIGKILL))
    };
    let was_short_of_memory =
        |end: &&RankEnd| is_killed(end) && end.reading.cgroup.is_some_and(|it| it.oom_kills > 0);
    // Of several hosts, the one on which the kernel has killed.
    if leaders.iter().any(was_short_of_memory) {
        leaders.retain(was_short_of_memory);
    }
    let [leader] = leaders[..] else {
        return (close, false);
    };
    // Hydra and srun answer a death with SIGKILL for all others at once. Open MPI sends SIGTERM.
    let has_sigterm = (ends.iter()).any(|end| end.status == Some(ExitStatus::Signal(SIGTERM)));
    if is_killed(leader) && close.len() == lost.count() && !has_sigterm {
        return (leaders, close.len() > 1);
    }
    let is_alike =
        |end: &&RankEnd| end.status == leader.status || (is_killed(end) && is_killed(leader));
    (close.into_iter().filter(is_alike).collect(), false)
}

#[cfg(test)]
mod tests {
    use whyhang_model::{CgroupMemory, LastReading, LastSeen, LastState, Rank};

    use super::*;

    /// It was last seen, and then missed, so many milliseconds ago.
    fn polled(seen: u64, missed: u64) -> RankEnd {
        RankEnd {
            rank: Rank(0),
            size: 0,
            state: match missed {
                0 if seen == 0 => LastState::Alive,
                _ => LastState::Vanished(LastSeen::OutsideMpi),
            },
            status: None,
            seen_ago: Some(Duration::from_millis(seen)),
            missed_ago: Duration::from_millis(missed),
            is_first_on_host: None,
            has_ended_well: false,
            reading: LastReading::default(),
            symbols: Symbols::default(),
        }
    }

    fn timed(missed: u64, signal: i32, is_first_on_host: bool) -> RankEnd {
        RankEnd {
            status: Some(ExitStatus::Signal(signal)),
            is_first_on_host: Some(is_first_on_host),
            ..polled(missed + 50, missed)
        }
    }

    fn first_among(ends: &[RankEnd]) -> String {
        let ends = ends.iter().zip(0..).map(|(end, rank)| RankEnd {
            rank: Rank(rank),
            size: ends.len() as u32,
            ..end.clone()
        });
        let exit = snapshot(ExitStatus::Code(1), ends.collect()).exit;
        exit.unwrap().first.to_string()
    }

    fn first_of(times: &[(u64, u64)]) -> String {
        first_among(&Vec::from_iter(times.iter().map(|it| polled(it.0, it.1))))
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

    #[test]
    fn the_order_on_a_host_decides_unless_the_statuses_do() {
        let [kill, term] = [SIGKILL, SIGTERM].map(|signal| timed(10, signal, false));
        let [killed, ended] = [SIGKILL, SIGTERM].map(|signal| timed(11, signal, true));
        assert_eq!(
            first_among(&[kill.clone(), killed.clone(), kill.clone()]),
            "1"
        );
        assert_eq!(first_among(&[term.clone(), killed, kill.clone()]), "1-2");
        assert_eq!(first_among(&[kill.clone(), kill, ended.clone()]), "2");
        assert_eq!(first_among(&[term.clone(), term, ended]), "0-2");
    }

    #[test]
    fn hosts_are_told_apart_only_by_a_clear_lead_or_by_the_kernels_count() {
        let (one, other) = (timed(10, SIGKILL, true), timed(9, SIGKILL, false));
        let mut ends = [one, other, timed(15, SIGKILL, true)];
        assert_eq!(first_among(&ends), "0-2");
        ends[2] = timed(200, SIGKILL, true);
        assert_eq!(first_among(&ends), "2");
        ends[2] = timed(15, SIGKILL, true);
        ends[0].reading.cgroup = Some(CgroupMemory {
            oom_kills: 1,
            limit: None,
        });
        assert_eq!(first_among(&ends), "0");
    }
}
