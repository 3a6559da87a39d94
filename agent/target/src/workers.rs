//! Threads that take further work once theirs is done.
//!
//! A sample hands dozens of short tasks to other threads, and starting a thread costs more than
//! most of those. No task ever waits for a thread: if none is idle, it gets a new one.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::sync::lock;

const IDLE_TIME: Duration = Duration::from_secs(1);

pub static WORKERS: Workers = Workers::new();

type Task = Box<dyn FnOnce() + Send>;

pub struct Workers {
    reuses: AtomicBool,
    idle: Mutex<Idle>,
    has_task: Condvar,
}

/// There are never more tasks than threads.
struct Idle {
    threads: usize,
    tasks: VecDeque<Task>,
}

impl Workers {
    const fn new() -> Self {
        Self {
            reuses: AtomicBool::new(false),
            idle: Mutex::new(Idle {
                threads: 0,
                tasks: VecDeque::new(),
            }),
            has_task: Condvar::new(),
        }
    }

    /// A new thread inherits its starter's blocked signals and rights to files, and a reused one
    /// does not. So this is only for a process whose threads all have the same.
    pub fn reuse_threads(&self, reuses: bool) {
        self.reuses.store(reuses, Relaxed);
    }

    /// False if no thread can be started.
    pub fn start(&'static self, task: Task) -> bool {
        if !self.reuses.load(Relaxed) {
            return on_new_thread(task);
        }
        let mut idle = lock(&self.idle);
        if idle.tasks.len() < idle.threads {
            idle.tasks.push_back(task);
            drop(idle);
            self.has_task.notify_one();
            return true;
        }
        drop(idle);
        on_new_thread(Box::new(move || {
            task();
            std::iter::from_fn(|| self.next_task()).for_each(|task| task());
        }))
    }

    fn next_task(&self) -> Option<Task> {
        let mut idle = lock(&self.idle);
        idle.threads += 1;
        let waited = (self.has_task).wait_timeout_while(idle, IDLE_TIME, |it| it.tasks.is_empty());
        let (mut idle, _) = waited.unwrap_or_else(PoisonError::into_inner);
        idle.threads -= 1;
        idle.tasks.pop_front()
    }
}

/// The thread ends with its task. False if it cannot be started.
pub fn on_new_thread(task: Task) -> bool {
    thread::Builder::new().spawn(task).is_ok()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::thread::ThreadId;

    use super::*;

    fn thread_of(workers: &'static Workers, then: fn()) -> ThreadId {
        let (sender, id) = channel();
        assert!(workers.start(Box::new(move || {
            sender.send(thread::current().id()).unwrap();
            then();
        })));
        id.recv().unwrap()
    }

    #[test]
    fn a_thread_is_reused_unless_it_is_stuck_or_that_is_forbidden() {
        static OWN: Workers = Workers::new();
        OWN.reuse_threads(true);
        let stuck = thread_of(&OWN, || {
            loop {
                thread::park();
            }
        });
        let mut seen = vec![stuck];
        // A task may come just before its predecessor's thread is idle.
        let reused = (0..1000).find_map(|_| {
            let id = thread_of(&OWN, || {});
            let is_known = seen.contains(&id);
            seen.push(id);
            is_known.then_some(id)
        });
        assert!(reused.is_some_and(|id| id != stuck));
        OWN.reuse_threads(false);
        assert!(!seen.contains(&thread_of(&OWN, || {})));
    }
}
