//! Finding the threads that are read as they sleep, because a stop would break off their call.
//!
//! A long write sleeps each time its pipe or socket is full, and between those times it looks like
//! any thread that computes. So a running thread that sleeps often is watched for a moment first.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use whyhang_model::Pid;

use super::task::Task;

/// A thread that runs this long between sleeps, on average, is not watched.
const LONG_AVERAGE: Duration = Duration::from_millis(10);
/// A write fills a pipe, or most sockets, in less.
const LONG_RUN: Duration = Duration::from_millis(1);
/// A thread that sleeps in a harmless call is not stopped at once, or it would always be found there.
const SHORTEST_WATCH: Duration = Duration::from_millis(2);
/// Reached by threads that wait for a processor. They could not stop before their turn either.
const LONGEST_WATCH: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

struct WatchedThread {
    task: Task,
    sleeps: u64,
    /// Its processor time when `sleeps` was read.
    ran: Duration,
    has_slept_harmlessly: bool,
}

impl WatchedThread {
    /// None for a thread that spins or computes.
    fn new(task: Task) -> Option<Self> {
        let (sleeps, preemptions) = task.switches()?;
        let ran = (sleeps > preemptions).then(|| task.processor_time())??;
        (ran.as_nanos() < u128::from(sleeps) * LONG_AVERAGE.as_nanos()).then_some(Self {
            task,
            sleeps,
            ran,
            has_slept_harmlessly: false,
        })
    }

    fn has_run_long(&mut self) -> Option<bool> {
        let ran = self.task.processor_time()?;
        if ran < self.ran + LONG_RUN {
            return Some(false);
        }
        let before = self.sleeps;
        (self.sleeps, self.ran) = (self.task.switches()?.0, ran);
        Some(self.sleeps == before)
    }
}

/// Each of the others needs [`Task::can_stop_unnoticed`] once more, just before its stop.
pub fn find<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> HashSet<Pid> {
    let (mut unstoppable, mut watched) = (HashSet::new(), Vec::new());
    for &task in tasks {
        if matches!(task.state, b'T' | b't') {
            continue;
        }
        match task.kernel_entry() {
            Some(entry) if task.resumes_unnoticed(&entry) => {}
            Some(_) => unstoppable.extend([task.tid]),
            None => watched.extend(WatchedThread::new(task)),
        }
    }
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    while !watched.is_empty() && start.elapsed() < LONGEST_WATCH {
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
        watched.retain_mut(|it| {
            match it.task.kernel_entry() {
                Some(entry) if it.task.resumes_unnoticed(&entry) => it.has_slept_harmlessly = true,
                Some(_) => {
                    unstoppable.insert(it.task.tid);
                    return false;
                }
                None => {}
            }
            let is_known = it.has_slept_harmlessly && start.elapsed() > SHORTEST_WATCH;
            !is_known && it.has_run_long() == Some(false)
        });
    }
    unstoppable
}
