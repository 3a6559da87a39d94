//! Noticing that a rank makes the same few calls for far longer than it ever did.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::{Duration, Instant};

use whyhang_model::Pid;
use whyhang_target::process::LiveMemory;

use super::WatchedRank;
use crate::sampling::repetitions;

/// A rank's table is large, and the ranks of a loop are alike. So one rank is read at a time.
const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct RepetitionWatch {
    /// The rank that was read last, and when.
    last: Option<(Pid, Instant)>,
    /// The call with which its repetition began, and its age when it was first seen.
    found: Option<(u64, Duration)>,
}

impl RepetitionWatch {
    /// It stays the same for as long as one repetition lasts.
    pub fn age_when_seen(&mut self, ranks: &BTreeMap<Pid, WatchedRank>) -> Option<Duration> {
        if self.last.is_none_or(|(_, at)| at.elapsed() >= INTERVAL) {
            let from = match (self.last, self.found) {
                (Some((pid, _)), Some(_)) => Bound::Included(pid),
                (Some((pid, _)), None) => Bound::Excluded(pid),
                (None, _) => Bound::Unbounded,
            };
            let (&pid, rank) = ranks.range((from, Bound::Unbounded)).chain(ranks).next()?;
            let now = repetitions::start(&LiveMemory(pid), &rank.summary.header);
            let is_same = |known: &(u64, _)| now.is_some_and(|now| now.0 == known.0);
            self.found = self.found.filter(is_same).or(now);
            self.last = Some((pid, Instant::now()));
        }
        self.found.map(|(_, age)| age)
    }
}
