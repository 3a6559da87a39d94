//! When a watched job deserves a snapshot, from what its hosts say of their ranks.

use std::time::{Duration, Instant};

use whyhang_protocol::{FIRST_SUSPICION, Quiescence, Status};

/// A snapshot stops the ranks for a moment. A job whose every step looks like a hang gets this
/// many, and then one for each `SNAPSHOT_INTERVAL`.
const FREE_SNAPSHOTS: u32 = 10;
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(30);
/// After its first look for a livelock, a job is left alone for `--stall-after`; after its second,
/// for twice that, and so on.
const MAX_LOOK_PAUSES: u32 = 30;
const SHORTEST_LOOK_PAUSE: Duration = Duration::from_secs(1);
/// Ranks that make the same mistake do not all reach it at once.
const FAILURE_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alert {
    /// A rank has failed, and is being held.
    Failure,
    AllWait,
    /// Stacks show it, of a job that is not wholly recorded. Such a job is never ended.
    NoProgressInStacks,
    NoProgress,
    /// Ranks repeat a few calls for far longer than they ever did, as in a livelock.
    Repetition,
    /// The standstill that was last sampled has ended, and no rank is missing.
    Moved,
}

pub struct AlertSchedule {
    start: Instant,
    stall_after: Duration,
    snapshots: u32,
    first_failure: Option<Instant>,
    failure_raised: bool,
    standstill: Option<Standstill>,
    /// The sums of ranks and of resumptions in the standstill that was last sampled.
    sampled_at: Option<(u64, u64)>,
    sums: (u64, u64),
    repetition: Option<Repetition>,
    /// How many snapshots repetitions have had, and when the latest was.
    looks: (u32, Instant),
}

struct Repetition {
    /// As its host has told it. It tells this one from a later one.
    age_when_seen: Duration,
    next_snapshot: Instant,
}

struct Standstill {
    /// When the last host told of it, which was `FIRST_SUSPICION` after it began.
    known_since: Instant,
    /// It tells this one from a later one.
    resumptions: u64,
    next_snapshot: Instant,
    stall_raised: bool,
}

impl AlertSchedule {
    pub fn new(stall_after: Duration) -> Self {
        Self {
            start: Instant::now(),
            stall_after,
            snapshots: 0,
            first_failure: None,
            failure_raised: false,
            standstill: None,
            sampled_at: None,
            sums: (0, 0),
            repetition: None,
            looks: (0, Instant::now()),
        }
    }

    /// The next alert if nothing changes, and when it is due.
    pub fn next(
        &mut self,
        statuses: impl Iterator<Item = Status> + Clone,
    ) -> Option<(Instant, Alert)> {
        let repetition = self.next_look(statuses.clone().find_map(|host| host.repetition));
        let repetition = repetition.map(|due| (due, Alert::Repetition));
        let all = self.next_for_waits(statuses).into_iter().chain(repetition);
        // A failed rank is being held.
        all.min_by_key(|&(due, alert)| (alert != Alert::Failure, due))
    }

    /// A healthy job may look like a livelock at every step, so each look puts off the next.
    fn next_look(&mut self, age_when_seen: Option<Duration>) -> Option<Instant> {
        (self.repetition).take_if(|known| Some(known.age_when_seen) != age_when_seen);
        let (age_when_seen, (count, latest)) = (age_when_seen?, self.looks);
        let repetition = self.repetition.get_or_insert_with(|| Repetition {
            age_when_seen,
            next_snapshot: Instant::now() + self.stall_after.saturating_sub(age_when_seen),
        });
        let pause = self.stall_after.max(SHORTEST_LOOK_PAUSE) * count.min(MAX_LOOK_PAUSES);
        Some(repetition.next_snapshot.max(latest + pause))
    }

    fn next_for_waits(
        &mut self,
        statuses: impl Iterator<Item = Status> + Clone,
    ) -> Option<(Instant, Alert)> {
        let (now, hosts) = (Instant::now(), statuses.filter(|host| host.ranks > 0));
        if !self.failure_raised && hosts.clone().any(|host| host.failed) {
            let first = *self.first_failure.get_or_insert(now);
            return Some((first + FAILURE_DELAY, Alert::Failure));
        }
        let sum = |of: fn(Status) -> u32| hosts.clone().map(|host| u64::from(of(host))).sum();
        self.sums = (sum(|host| host.ranks), sum(|host| host.resumptions));
        if (self.sampled_at)
            .is_some_and(|(ranks, resumptions)| ranks == self.sums.0 && resumptions < self.sums.1)
        {
            return Some((now, Alert::Moved));
        }
        let all = |holds: fn(Quiescence) -> bool| {
            hosts.clone().all(|host| host.quiescence.is_some_and(holds))
        };
        // Work after MPI_Finalize is no stall.
        if !all(|_| true) || all(|quiescence| quiescence.done) {
            self.standstill = None;
            return None;
        }
        let resumptions = self.sums.1;
        self.standstill
            .take_if(|known| known.resumptions != resumptions);
        let standstill = self.standstill.get_or_insert(Standstill {
            known_since: now,
            resumptions,
            next_snapshot: now,
            stall_raised: false,
        });
        let all_wait = is_whole(hosts.clone())
            && all(|quiescence| quiescence.waiting)
            && !all(|quiescence| quiescence.finalizing);
        let allowed =
            self.start + SNAPSHOT_INTERVAL * (self.snapshots + 1).saturating_sub(FREE_SNAPSHOTS);
        let snapshot = all_wait.then_some((standstill.next_snapshot.max(allowed), Alert::AllWait));
        let stall = standstill.known_since + self.stall_after.saturating_sub(FIRST_SUSPICION);
        let stall = (!standstill.stall_raised).then_some((stall, Alert::NoProgress));
        snapshot
            .into_iter()
            .chain(stall)
            .min_by_key(|(due, _)| *due)
    }

    pub fn note_raised(&mut self, alert: Alert) {
        if alert == Alert::Repetition {
            let (now, since_last) = (Instant::now(), self.looks.1.elapsed());
            self.looks = (self.looks.0.saturating_add(1), now);
            if let Some(repetition) = &mut self.repetition {
                repetition.next_snapshot = now + 2 * since_last;
            }
            return;
        }
        self.sampled_at = matches!(alert, Alert::AllWait | Alert::NoProgress).then_some(self.sums);
        match (alert, &mut self.standstill) {
            (Alert::Failure, _) => self.failure_raised = true,
            (Alert::NoProgress, Some(standstill)) => standstill.stall_raised = true,
            (Alert::AllWait, Some(standstill)) => {
                // A rank that was starved or stopped may have had its turn by the next time.
                let quiet = standstill.known_since.elapsed() + FIRST_SUSPICION;
                standstill.next_snapshot = Instant::now() + quiet + Duration::from_secs(1);
                self.snapshots += 1;
            }
            _ => {}
        }
    }
}

/// Whether there are ranks, and as many as their world has.
pub fn is_whole(statuses: impl Iterator<Item = Status> + Clone) -> bool {
    let ranks: u64 = statuses.clone().map(|host| u64::from(host.ranks)).sum();
    ranks > 0
        && statuses
            .into_iter()
            .all(|host| u64::from(host.size) <= ranks)
}
