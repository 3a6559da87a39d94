//! Work that may never return.
//!
//! On a node with a dead file system, opening a library or even reading `/proc/PID/maps` can block
//! for ever. Such work runs on threads that can be left behind, so it costs only its own result.

use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use whyhang_model::gap::OwnFault;
use whyhang_model::{Gap, GapKind};

use crate::own_fault;
use crate::sync::lock;
use crate::workers::{self, WORKERS};

/// How long one read of a process or a file may take.
pub const READ_TIMEOUT: Duration = Duration::from_secs(5);

const TICK: Duration = Duration::from_millis(50);
/// Each may hold two descriptors, and users' limits go as low as 256.
const MAX_WORKERS: usize = 64;

pub fn parallelism() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, |count| count.get().min(16)));
    *COUNT
}

/// Why work gave no result.
#[derive(Clone, Debug, PartialEq)]
pub enum Unfinished {
    TimedOut,
    Failed(OwnFault),
}

impl Unfinished {
    /// `kind` is what is unknown after a fault of our own.
    pub fn gap(&self, kind: GapKind, timed_out: impl FnOnce() -> Gap) -> Gap {
        match self {
            Self::TimedOut => timed_out(),
            Self::Failed(fault) => fault.gap(kind),
        }
    }
}

struct WorkQueue<T, R> {
    waiting: std::iter::Enumerate<std::vec::IntoIter<T>>,
    running: Vec<(usize, Instant)>,
    results: Vec<Result<R, Unfinished>>,
    finished: usize,
}

/// As [`try_map`], for a caller that never says why a result is missing. A fault of our own then
/// gets its gap from [`own_fault::take_deferred`].
pub fn map<T: Send + 'static, R: Send + 'static>(
    items: Vec<T>,
    timeout: Duration,
    work: impl Fn(T) -> R + Send + Sync + 'static,
) -> Vec<Option<R>> {
    let defer = |why| {
        if let Unfinished::Failed(fault) = why {
            own_fault::defer(fault);
        }
    };
    let results = try_map(items, timeout, work).into_iter();
    results.map(|result| result.map_err(defer).ok()).collect()
}

/// Applies `work` to all items in parallel, each for at most `timeout`.
pub fn try_map<T, R>(
    items: Vec<T>,
    timeout: Duration,
    work: impl Fn(T) -> R + Send + Sync + 'static,
) -> Vec<Result<R, Unfinished>>
where
    T: Send + 'static,
    R: Send + 'static,
{
    map_on(|task| WORKERS.start(task), items, timeout, work)
}

/// `start` has a thread run a task, and tells whether it could.
fn map_on<T: Send + 'static, R: Send + 'static>(
    start: fn(Box<dyn FnOnce() + Send>) -> bool,
    items: Vec<T>,
    timeout: Duration,
    work: impl Fn(T) -> R + Send + Sync + 'static,
) -> Vec<Result<R, Unfinished>> {
    let count = items.len();
    let queue = WorkQueue {
        waiting: items.into_iter().enumerate(),
        running: Vec::new(),
        results: (0..count).map(|_| Err(Unfinished::TimedOut)).collect(),
        finished: 0,
    };
    let shared = Arc::new((Mutex::new(queue), Condvar::new(), work));
    let start_workers = |wanted: usize| {
        let start_one = |_: &usize| {
            let shared = Arc::clone(&shared);
            let worker = move || run_worker(&shared.0, &shared.1, &shared.2);
            start(Box::new(worker))
        };
        (0..wanted).filter(start_one).count()
    };

    let mut workers = start_workers(parallelism().min(count));
    if workers == 0 {
        let unstarted = |_| Err(Unfinished::Failed(OwnFault::NoThread));
        return (0..count).map(unstarted).collect();
    }
    let mut queue = lock(&shared.0);
    while queue.finished < count {
        let finished_before = queue.finished;
        let waited = shared.1.wait_timeout(queue, TICK);
        queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        let waiting = queue.waiting.len();
        if queue.finished == finished_before && queue.running.len() == workers {
            workers += start_workers(waiting.min(workers).min(MAX_WORKERS - workers));
        }
        let none_can_start = waiting == 0 || queue.running.len() == workers;
        if none_can_start && (queue.running.iter()).all(|(_, since)| since.elapsed() > timeout) {
            break;
        }
    }
    queue.waiting = Vec::new().into_iter().enumerate();
    std::mem::take(&mut queue.results)
}

/// [`map`] for one piece of work.
pub fn run<R: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> R + Send + 'static,
) -> Option<R> {
    map(vec![work], timeout, |work| work()).pop()?
}

/// [`run`] on a thread that ends with the work, as a tracer's must.
pub fn run_on_own_thread<R: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> R + Send + 'static,
) -> Option<R> {
    let mut results = map_on(workers::on_new_thread, vec![work], timeout, |work| work());
    results.pop()?.ok()
}

/// [`try_map`] for one piece of work.
pub fn try_run<R: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> R + Send + 'static,
) -> Result<R, Unfinished> {
    let result = try_map(vec![work], timeout, |work| work()).pop();
    result.unwrap_or(Err(Unfinished::TimedOut))
}

fn run_worker<T, R>(shared: &Mutex<WorkQueue<T, R>>, all_done: &Condvar, work: impl Fn(T) -> R) {
    let mut queue = lock(shared);
    while let Some((index, item)) = queue.waiting.next() {
        queue.running.push((index, Instant::now()));
        drop(queue);
        let result = own_fault::catch(|| work(item)).map_err(Unfinished::Failed);
        queue = lock(shared);
        queue.running.retain(|&(running, _)| running != index);
        queue.finished += 1;
        if let Some(slot) = queue.results.get_mut(index) {
            *slot = result;
        }
    }
    if queue.running.is_empty() {
        // The caller would only wake to wait for the lock.
        drop(queue);
        all_done.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuck_and_panicking_items_cost_only_themselves_and_are_told_apart() {
        let results = try_map(
            (0..40).collect(),
            Duration::from_secs(1),
            |item| match item {
                0..20 => loop {
                    thread::park();
                },
                20 => panic!("expected by the test"),
                _ => item * 2,
            },
        );
        let panic = OwnFault::Panic("expected by the test".to_owned());
        let expected = (0..40).map(|item| match item {
            0..20 => Err(Unfinished::TimedOut),
            20 => Err(Unfinished::Failed(panic.clone())),
            _ => Ok(item * 2),
        });
        assert_eq!(results, Vec::from_iter(expected));
    }

    #[test]
    fn a_panic_that_the_caller_passes_over_still_gets_a_gap() {
        assert_eq!(run(READ_TIMEOUT, || panic!("passed over")), None::<()>);
        let part = own_fault::take_deferred(GapKind::Symbols, &(0..2).into());
        let gap = OwnFault::Panic("passed over".to_owned()).gap(GapKind::Symbols);
        assert!(part.gaps.contains_key(&gap), "{part:?}");
    }
}
