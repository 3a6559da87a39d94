//! The last that was seen of each watched rank, for the report on a job that is over.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use whyhang_model::{LastSeen, LastState, MAX_RANKS, Pid, Rank, RankEnd};
use whyhang_recorder_abi::layout::{FINALIZING, LEAVING, RUNNING, RecordHeader, RecordedFailure};

use crate::mpi::record::{RecordSummary, call_name};

#[derive(Default)]
pub struct LastSeenTable(BTreeMap<Pid, TrackedRank>);

struct TrackedRank {
    /// Its rank, and the size of its world.
    place: (u32, u32),
    is_finalizing: bool,
    exit_status: Option<i32>,
    /// When it was last read, and the number of the call that it was in.
    seen: Option<(Instant, Option<u32>)>,
    missed: Option<Instant>,
}

impl LastSeenTable {
    pub fn start(_run: &str) -> Self {
        Self::default()
    }

    pub fn has_lost_rank(&self) -> bool {
        false
    }

    /// Notes a rank's announcement, which may come after its end.
    pub fn announced(&mut self, pid: Pid, place: (u32, u32), stage: u64) {
        // A script may start any number of jobs. The latest counts.
        (self.0).retain(|&other, it| other == pid || it.place != place || it.missed.is_none());
        let new = || TrackedRank {
            place,
            is_finalizing: false,
            exit_status: None,
            seen: None,
            missed: None,
        };
        let rank = self.0.entry(pid).or_insert_with(new);
        match stage {
            RUNNING => *rank = new(),
            FINALIZING => rank.is_finalizing = true,
            LEAVING => rank.exit_status = Some(0),
            _ => {}
        }
    }

    /// `summary` is none if the rank can no longer be read.
    pub fn note(&mut self, pid: Pid, summary: Option<&RecordSummary>) {
        let Some(rank) = self.0.get_mut(&pid) else {
            return;
        };
        let Some(RecordSummary { header, slots }) = summary else {
            rank.missed.get_or_insert_with(Instant::now);
            return;
        };
        let inside = slots.iter().find(|slot| slot.inside != 0);
        rank.seen = Some((Instant::now(), inside.map(|slot| slot.call)));
        rank.is_finalizing |= header.flags & RecordHeader::FINALIZING != 0;
        if header.failure.kind == RecordedFailure::EXIT {
            rank.exit_status = Some(header.failure.code);
        }
    }

    pub fn all(&self) -> Vec<RankEnd> {
        let ranks = self.0.values();
        let valid = ranks.filter(|it| it.place.0 < it.place.1 && it.place.1 <= MAX_RANKS);
        let ends = valid.map(|rank| RankEnd {
            rank: Rank(rank.place.0),
            size: rank.place.1,
            state: rank.state(),
            seen_ago: rank.seen.map(|(time, _)| time.elapsed()),
            missed_ago: rank.missed.map_or(Duration::ZERO, |time| time.elapsed()),
        });
        ends.collect()
    }
}

impl TrackedRank {
    fn state(&self) -> LastState {
        match (self.exit_status, self.seen) {
            _ if self.is_finalizing => LastState::Finalized,
            (Some(status), _) => LastState::Exited(status),
            _ if self.missed.is_none() => LastState::Alive,
            (_, None) => LastState::Vanished(LastSeen::Never),
            (_, Some((_, None))) => LastState::Vanished(LastSeen::OutsideMpi),
            (_, Some((_, Some(call)))) => {
                LastState::Vanished(call_name(call).map_or(LastSeen::Never, LastSeen::In))
            }
        }
    }
}
