//! Stopping many processes at once, for as short a time as possible.
//!
//! Threads are seized, never sent SIGSTOP, and never left in a state that needs a tracer. So the
//! kernel itself lets them go on if this process dies at any point.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use whyhang_model::Pid;

use super::interrupted::CallRepair;
use super::sys::{self, Stop};
use super::task::Task;
use super::{LiveMemory, raw, unstoppable};
use crate::arch::{RawRegisters, stopped_thread};
use crate::sync::lock;
use crate::timeout;

/// How long stopped processes wait for the next one to stop before they are served without it.
const GRACE: Duration = Duration::from_millis(20);
/// How long a thread may take to stop. One that spins needs a turn on a processor first.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the work on a stopped process may take.
const WORK_TIMEOUT: Duration = Duration::from_secs(2);
/// Reached only if the kernel blocks the tracer itself.
const TRACER_TIMEOUT: Duration = Duration::from_secs(15);

static HOLDING: Mutex<()> = Mutex::new(());

pub type Stopped = Vec<(Task, RawRegisters)>;

pub struct Held<R> {
    /// What the work gave; none if it did not finish.
    pub result: Option<R>,
    /// Threads that must not be stopped, or did not stop in time.
    pub unstopped: Vec<Task>,
    pub duration: Duration,
}

/// Makes the notices of stops wait for the tracer. Threads inherit this.
pub fn block_stop_notices() {
    // Cannot fail for a valid signal; the tracer polls as well.
    let _ = SigSet::from(Signal::SIGCHLD).thread_block();
}

pub fn exit_between_holds() -> ! {
    let _no_hold = lock(&HOLDING);
    std::process::exit(0)
}

/// Stops the threads of all processes, calls `work` for each process, and lets them go.
pub fn hold<T, R>(
    processes: Vec<(T, Vec<Task>)>,
    work: impl Fn(T, Stopped) -> R + Send + Sync + 'static,
) -> Vec<Result<Held<R>, Errno>>
where
    T: Send + 'static,
    R: Send + 'static,
{
    let _holding = lock(&HOLDING);
    // A thread that never stops cannot be detached. It is set free when its tracer thread ends.
    let trace = move || {
        let exempt = unstoppable::find(processes.iter().flat_map(|(_, tasks)| tasks));
        let interrupt = |process| Tracee::interrupt(process, &exempt);
        let mut tracees: Vec<_> = processes.into_iter().map(interrupt).collect();
        serve_as_they_stop(&mut tracees, Arc::new(work));
        tracees.into_iter().map(Tracee::outcome).collect()
    };
    // A blocked tracer still holds ranks, and only the end of this process frees them.
    timeout::run_on_own_thread(TRACER_TIMEOUT, trace).unwrap_or_else(|| std::process::exit(1))
}

struct Tracee<T, R> {
    /// Taken when the process is served.
    item: Option<T>,
    since: Instant,
    pending: Vec<Task>,
    stopped: Vec<(Task, i32, RawRegisters)>,
    repairs: Vec<(CallRepair, i32)>,
    refused: Option<Errno>,
    held: Held<R>,
}

fn serve_as_they_stop<T: Send + 'static, R: Send + 'static>(
    tracees: &mut [Tracee<T, R>],
    work: Arc<impl Fn(T, Stopped) -> R + Send + Sync + 'static>,
) {
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let notices = SignalFd::with_flags(&Signal::SIGCHLD.into(), flags).ok();
    let (start, mut last_stop) = (Instant::now(), Instant::now());
    loop {
        if tracees.iter_mut().map(Tracee::collect_stops).sum::<usize>() > 0 {
            last_stop = Instant::now();
        }
        let done = tracees.iter().all(|t| t.pending.is_empty()) || start.elapsed() > STOP_TIMEOUT;
        if done || last_stop.elapsed() > GRACE {
            let ready = tracees.iter_mut().filter(|t| done || t.pending.is_empty());
            let (ready, inputs): (Vec<_>, Vec<_>) = ready.filter_map(Tracee::take_input).unzip();
            let work = Arc::clone(&work);
            let results = timeout::map(inputs, WORK_TIMEOUT, move |(item, all)| work(item, all));
            ready.into_iter().zip(results).for_each(Tracee::release);
        }
        if done {
            return;
        }
        let notice = notices
            .iter()
            .map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN));
        let _ = poll(&mut notice.collect::<Vec<_>>(), 5u8);
        let _ = notices.as_ref().map(SignalFd::read_signal);
    }
}

impl<T, R> Tracee<T, R> {
    fn interrupt((item, tasks): (T, Vec<Task>), exempt: &HashSet<Pid>) -> Self {
        let mut tracee = Self {
            item: Some(item),
            since: Instant::now(),
            pending: Vec::new(),
            stopped: Vec::new(),
            repairs: Vec::new(),
            refused: None,
            held: Held {
                result: None,
                unstopped: Vec::new(),
                duration: Duration::ZERO,
            },
        };
        for task in tasks {
            if exempt.contains(&task.tid) || !task.can_stop_unnoticed() {
                tracee.held.unstopped.push(task);
                continue;
            }
            let tid = raw(task.tid);
            match ptrace::seize(tid, Options::empty()).and_then(|()| ptrace::interrupt(tid)) {
                Ok(()) => tracee.pending.push(task),
                // A thread that is exiting refuses with EPERM too.
                Err(_) if task.refreshed().is_none() => {}
                Err(error) => tracee.refused = Some(error),
            }
        }
        tracee
    }

    fn collect_stops(&mut self) -> usize {
        let before = self.pending.len();
        self.pending.retain(|&task| {
            let Some(stop) = sys::peek_stop(task.tid) else {
                return true;
            };
            if let Ok(registers) = stopped_thread::read(task.tid, &LiveMemory(task.tid)) {
                let signal = if let Stop::Signal(n) = stop { n } else { 0 };
                // Job control interrupts calls of itself; the program is meant to see that.
                if !matches!(stop, Stop::Group) {
                    let mut repair = CallRepair::new(task.pid, task.tid);
                    repair.resume_call(registers, signal);
                    self.repairs.push((repair, signal));
                }
                self.stopped.push((task, signal, registers));
            }
            false
        });
        before - self.pending.len()
    }

    fn take_input(&mut self) -> Option<(&mut Self, (T, Stopped))> {
        let item = self.item.take()?;
        let stopped = self.stopped.iter().map(|&(task, _, all)| (task, all));
        let stopped = stopped.collect();
        Some((self, (item, stopped)))
    }

    fn release((tracee, result): (&mut Self, Option<R>)) {
        for (mut repair, signal) in tracee.repairs.drain(..) {
            repair.before_detaching(signal);
        }
        for &(task, signal, _) in &tracee.stopped {
            // It fails only for a thread that was killed meanwhile.
            let _ = sys::detach(task.tid, signal);
        }
        tracee.held.result = result;
        if !tracee.stopped.is_empty() {
            tracee.held.duration = tracee.since.elapsed();
        }
    }

    fn outcome(mut self) -> Result<Held<R>, Errno> {
        self.held.unstopped.append(&mut self.pending);
        self.refused.map_or(Ok(self.held), Err)
    }
}
