//! The time between the proof of a deadlock and the end of the job, in which the job may refute it.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, after, never};
use nix::time::{ClockId, clock_gettime};
use whyhang_model::Pid;

const AGE_DIVISOR: u32 = 20;
const LONGEST: Duration = Duration::from_secs(300);
/// The least for a job that something outside MPI, such as a watchdog thread, could still end.
const FOR_WATCHDOGS: Duration = Duration::from_secs(15);
/// A snapshot may fail to repeat a proof only because a rank was starved just then.
const ATTEMPTS: u32 = 4;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(1);

pub struct Grace {
    /// When the proof is to be repeated.
    pub due: Receiver<Instant>,
    attempts_left: u32,
}

impl Grace {
    /// Without a length, the job is only watched.
    pub fn new(length: Option<Duration>) -> Self {
        Self {
            due: length.map_or(never(), after),
            attempts_left: ATTEMPTS,
        }
    }

    /// After a snapshot that has not repeated the proof. False if that was the last.
    pub fn retry(&mut self) -> bool {
        self.attempts_left -= 1;
        self.due = after(BETWEEN_ATTEMPTS);
        self.attempts_left > 0
    }
}

pub fn default_length(age: Duration, may_end_by_itself: bool) -> Duration {
    let least = if may_end_by_itself {
        FOR_WATCHDOGS
    } else {
        Duration::ZERO
    };
    (age / AGE_DIVISOR).clamp(least, LONGEST)
}

/// From the kernel, since a debugger may have had the job before us.
pub fn age(job: Pid) -> Duration {
    let stat = procfs::process::Process::new(job.0).and_then(|process| process.stat());
    let start = stat.map_or(0.0, |stat| {
        stat.starttime as f64 / procfs::ticks_per_second() as f64
    });
    let now = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Duration::from);
    now.saturating_sub(Duration::from_secs_f64(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_with_the_jobs_age_up_to_five_minutes() {
        let length =
            |age, has_threads| default_length(Duration::from_secs(age), has_threads).as_secs();
        assert_eq!(
            [2, 600, 6000, 86_400].map(|age| length(age, false)),
            [0, 30, 300, 300]
        );
        assert_eq!([2, 600].map(|age| length(age, true)), [15, 30]);
    }

    #[test]
    fn a_new_process_is_younger_than_its_parent() {
        let (own, parent) = (std::process::id(), std::os::unix::process::parent_id());
        let ages = [own, parent, 1].map(|pid| age(Pid(pid as i32)));
        assert!(ages.is_sorted() && ages[0] < ages[2], "{ages:?}");
    }
}
