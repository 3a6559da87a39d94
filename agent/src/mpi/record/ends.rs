//! The last that was seen of each watched rank, for the report on a job that is over.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use whyhang_model::{LastSeen, LastState, MAX_RANKS, Pid, Rank, RankEnd};
use whyhang_recorder_abi::layout::{FINALIZING, LEAVING, RUNNING, RecordHeader, RecordedFailure};

use super::RecordSummary;

#[derive(Default)]
pub struct Ends(BTreeMap<Pid, Member>);

struct Member {
    /// Its rank, and the size of its world.
    place: (u32, u32),
    is_finalizing: bool,
    exit_status: Option<i32>,
    /// When it was last read, and the number of the call that it was in.
    seen: Option<(Instant, Option<u32>)>,
    missed: Option<Instant>,
}

impl Ends {
    /// Takes a rank's own word, which may come after its end.
    pub fn announced(&mut self, pid: Pid, place: (u32, u32), stage: u64) {
        // A script may start any number of jobs. The latest counts.
        (self.0).retain(|&other, it| other == pid || it.place != place || it.missed.is_none());
        let new = || Member {
            place,
            is_finalizing: false,
            exit_status: None,
            seen: None,
            missed: None,
        };
        let member = self.0.entry(pid).or_insert_with(new);
        match stage {
            RUNNING => *member = new(),
            FINALIZING => member.is_finalizing = true,
            LEAVING => member.exit_status = Some(0),
            _ => {}
        }
    }

    /// `pulse` is none if the rank can no longer be read.
    pub fn note(&mut self, pid: Pid, pulse: Option<&RecordSummary>) {
        let Some(member) = self.0.get_mut(&pid) else {
            return;
        };
        let Some(RecordSummary { header, slots }) = pulse else {
            member.missed.get_or_insert_with(Instant::now);
            return;
        };
        let inside = slots.iter().find(|slot| slot.inside != 0);
        member.seen = Some((Instant::now(), inside.map(|slot| slot.call)));
        member.is_finalizing |= header.flags & RecordHeader::FINALIZING != 0;
        if header.failure.kind == RecordedFailure::EXIT {
            member.exit_status = Some(header.failure.code);
        }
    }

    pub fn all(&self) -> Vec<RankEnd> {
        let members = self.0.values();
        let sound = members.filter(|it| it.place.0 < it.place.1 && it.place.1 <= MAX_RANKS);
        let ends = sound.map(|member| RankEnd {
            rank: Rank(member.place.0),
            size: member.place.1,
            state: member.state(),
            seen_ago: member.seen.map(|(time, _)| time.elapsed()),
            missed_ago: member.missed.map_or(Duration::ZERO, |time| time.elapsed()),
        });
        ends.collect()
    }
}

impl Member {
    fn state(&self) -> LastState {
        match (self.exit_status, self.seen) {
            _ if self.is_finalizing => LastState::Finalized,
            (Some(status), _) => LastState::Exited(status),
            _ if self.missed.is_none() => LastState::Alive,
            (_, None) => LastState::Vanished(LastSeen::Never),
            (_, Some((_, None))) => LastState::Vanished(LastSeen::OutsideMpi),
            (_, Some((_, Some(call)))) => {
                LastState::Vanished(super::tables::name(call).map_or(LastSeen::Never, LastSeen::In))
            }
        }
    }
}
