//! One traced rank: stopping all of its threads together, and letting them go on.
//!
//! Breakpoints are in its memory and its debug registers only while it runs. So if this process
//! is killed while the rank is held, the kernel resumes a rank that has none. For one that runs,
//! see `trap_handler.rs` and `guard.rs`.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_gpu::amd::control::CodeObjectCache;
use whyhang_model::debug::{Cause, Ending, Locking, Stop};
use whyhang_model::{Gap, Pid, Value};
use whyhang_protocol::RankProcess;
use whyhang_target::process::task::Task;
use whyhang_target::process::{raw, refusal};

use super::frames::Arrival;
use super::guard::Note;
use super::patches::Patches;
use super::places::Atlas;
use super::stride::{Stride, Wait};
use super::sys;
use super::thread::{Event, Thread};
use super::triggers::Triggers;
use super::waves::Waves;

/// A thread in uninterruptible sleep never stops. After this long, the others count as the rank.
pub const STOP_LIMIT: Duration = Duration::from_secs(3);

pub struct Traced {
    pub process: RankProcess,
    pub space: AddressSpace,
    pub atlas: Rc<Atlas>,
    pub mode: Mode,
    /// The launcher has yet to hear of its mode.
    pub has_news: bool,
    pub threads: Vec<Thread>,
    pub threads_seen: u32,
    pub current: Pid,
    /// The frame of the current thread that the user chose.
    pub chosen: Option<usize>,
    pub arrival: Option<Arrival>,
    pub patches: Patches,
    pub triggers: Triggers,
    pub waves: Waves,
    pub stride: Option<Stride>,
    pub locking: Locking,
    /// Since when all threads are being stopped.
    pub halting: Option<Instant>,
    /// The one thread that runs while a breakpoint is lifted.
    pub solo: Option<Pid>,
    /// Threads that stop stay stopped, for the tracer to look at them.
    pub is_pinned: bool,
    /// Unless a thread has a reason of its own, the next halt ends in a stop for this one.
    pub wanted_stop: Option<Cause>,
    /// With a child of `vfork`.
    pub shares_memory: bool,
    /// We have stopped it by a signal, and must not leave it so.
    is_suspended: bool,
}

pub enum Mode {
    Running,
    /// With the values that belong to the stop.
    Held(Stop, Vec<(&'static str, Value)>),
    /// Another debugger has it.
    Lent,
    Gone(Ending),
}

impl Traced {
    /// The rank begins to stop.
    pub fn new(
        process: RankProcess,
        catalog: &Arc<Catalog>,
        atlas: &Rc<Atlas>,
    ) -> Result<Self, Gap> {
        let tasks = Task::list(process.pid, process.start_time);
        let first = tasks.first().ok_or_else(refusal::exited)?.tid;
        let refused = |_| refusal::explain(process.pid, &tasks);
        let mut rank = Self {
            process,
            space: AddressSpace::read(first, catalog).map_err(refused)?,
            atlas: Rc::clone(atlas),
            mode: Mode::Running,
            has_news: true,
            threads: Vec::new(),
            threads_seen: 0,
            current: first,
            chosen: None,
            arrival: None,
            patches: Patches::new(first).map_err(refused)?,
            triggers: Triggers::default(),
            waves: Waves::new(
                atlas
                    .gpu_code
                    .get_or_init(|| Arc::new(CodeObjectCache::new(catalog))),
            ),
            stride: None,
            locking: Locking::All,
            halting: None,
            solo: None,
            is_pinned: false,
            wanted_stop: None,
            shares_memory: false,
            is_suspended: false,
        };
        rank.seize()?;
        rank.patches.find_handler(&rank.space);
        Ok(rank)
    }

    /// Threads that were known before keep their numbers.
    pub fn seize(&mut self) -> Result<(), Gap> {
        const MAX_ROUNDS: usize = 100;
        let options = Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACEVFORKDONE
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACEEXIT;
        let (pid, mut known) = (self.process.pid, std::mem::take(&mut self.threads));
        // A thread that is not seized yet may start another. Those of a seized one come by themselves.
        for _ in 0..MAX_ROUNDS {
            let (before, mut tasks) =
                (self.threads.len(), Task::list(pid, self.process.start_time));
            tasks.sort_by_key(|task| task.tid != pid);
            for task in &tasks {
                if self.thread(task.tid).is_some() {
                    continue;
                }
                match ptrace::seize(raw(task.tid), options) {
                    Ok(()) => match known.extract_if(.., |it| it.tid == task.tid).next() {
                        Some(thread) => {
                            self.threads.push(Thread::new(pid, task.tid, thread.number))
                        }
                        None => self.add_thread(task.tid),
                    },
                    Err(_) if self.threads.is_empty() && task.refreshed().is_some() => {
                        return Err(refusal::explain(pid, &tasks));
                    }
                    Err(_) => {}
                }
            }
            if self.threads.len() == before {
                break;
            }
        }
        self.threads.sort_by_key(|thread| thread.number);
        self.set_mode(Mode::Running);
        self.halt();
        self.threads.first().map(drop).ok_or_else(refusal::exited)
    }

    pub fn add_thread(&mut self, tid: Pid) {
        self.threads_seen += 1;
        (self.threads).push(Thread::new(self.process.pid, tid, self.threads_seen));
    }

    pub fn thread(&self, tid: Pid) -> Option<&Thread> {
        self.threads.iter().find(|thread| thread.tid == tid)
    }

    pub fn thread_mut(&mut self, tid: Pid) -> Option<&mut Thread> {
        self.threads.iter_mut().find(|thread| thread.tid == tid)
    }

    pub fn stopped_threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(|thread| !thread.is_running)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.mode, Mode::Running)
    }

    pub fn set_mode(&mut self, mode: Mode) {
        (self.mode, self.has_news) = (mode, true);
    }

    pub fn halt(&mut self) {
        if self.is_running() {
            self.halting.get_or_insert_with(Instant::now);
            self.threads.iter_mut().for_each(Thread::ask_to_stop);
        }
    }

    /// Whether every thread that was asked to has stopped.
    pub fn is_quiet(&self) -> bool {
        !self.threads.iter().any(|thread| thread.is_asked)
    }

    /// Whether the user lets this thread run.
    pub fn is_free(&self, tid: Pid) -> bool {
        self.is_running()
            && (self.locking == Locking::All || (tid == self.current && !self.waves.is_current()))
    }

    /// Resumes the threads that stopped for no reason of ours, or for a look.
    pub fn resume_threads(&mut self) {
        if self.halting.is_some() || self.is_pinned {
            return;
        }
        let words = self.triggers.watched_words();
        if self.is_running() && !words.is_empty() {
            self.patches.guard(Note::Watched);
        }
        for index in 0..self.threads.len() {
            let Thread {
                tid, is_running, ..
            } = self.threads[index];
            if !is_running && self.solo.map_or(self.is_free(tid), |solo| solo == tid) {
                // That it works was tried when the watchpoint was set.
                let _ = self.threads[index].arm(&words);
                self.threads[index].resume(self.patches.handler.as_ref());
            }
        }
    }

    /// Once a halt is complete, holds the rank or lets it go on.
    pub fn settle(&mut self) {
        let is_complete = |since: Instant| self.is_quiet() || since.elapsed() > STOP_LIMIT;
        let is_dying = self.threads.iter().all(|thread| thread.is_exiting);
        if self.is_pinned || is_dying || !self.halting.is_some_and(is_complete) {
            return;
        }
        self.halting = None;
        if self.is_suspended {
            self.end_group_stop();
        }
        if self.let_child_run() {
            return;
        }
        match self.judge() {
            Some(outcome) => self.hold(outcome),
            None => self.go(),
        }
    }

    /// A child of `vfork` runs in this very memory, untraced. Until it has its own, there must be
    /// no breakpoints, and so no thread may run past their places.
    fn let_child_run(&mut self) -> bool {
        let Some(parent) = self.release_child() else {
            return false;
        };
        (self.solo, self.shares_memory) = (Some(parent), true);
        self.resume_threads();
        true
    }

    fn release_child(&mut self) -> Option<Pid> {
        let is_vfork = |event: &mut Event| matches!(event, Event::Vforked(_));
        let mut threads = self.threads.iter_mut();
        let (parent, Event::Vforked(child)) =
            threads.find_map(|thread| Some((thread.tid, thread.event.take_if(is_vfork)?)))?
        else {
            return None;
        };
        self.patches.remove_all();
        sys::restart(libc::PTRACE_DETACH, child, 0);
        Some(parent)
    }

    /// All threads are stopped.
    pub fn go(&mut self) {
        if !self.let_waves_go() {
            return;
        }
        let mut wanted = BTreeSet::from_iter(self.triggers.addresses());
        wanted.extend(self.waves.host_breakpoints());
        wanted.extend(self.stride.iter().flat_map(Stride::addresses));
        let strider = self
            .stride
            .as_ref()
            .filter(|it| matches!(it.wait, Wait::Step));
        let strider = strider.map(|stride| stride.tid);
        let free = self.stopped_threads().filter(|it| self.is_free(it.tid));
        let candidates = free.filter(|it| it.passes.is_some() || Some(it.tid) == strider);
        let stepper = Vec::from_iter(candidates).into_iter().find_map(|thread| {
            let pc = thread.registers()?.rip;
            let is_blocked = wanted.contains(&pc);
            (Some(thread.tid) == strider || (is_blocked && thread.passes == Some(pc)))
                .then_some((thread.tid, pc, is_blocked))
        });
        self.solo = None;
        if let Some((tid, pc, is_blocked)) = stepper {
            wanted.remove(&pc);
            // A system call may wait for another thread.
            let waits = !is_blocked && self.thread(tid).is_some_and(Thread::is_at_system_call);
            self.solo = (!waits).then_some(tid);
        }
        for index in 0..self.threads.len() {
            let tid = self.threads[index].tid;
            let runs_on = self.solo.is_none() && self.is_free(tid);
            let thread = &mut self.threads[index];
            thread.is_stepping = stepper.is_some_and(|stepper| stepper.0 == tid);
            thread.passes = thread.passes.filter(|_| !runs_on);
        }
        wanted.retain(|_| !self.shares_memory);
        self.patches.keep(&wanted);
        self.let_gpu_runtime_start();
        self.resume_threads();
    }

    /// For a rank that is held.
    pub fn start(&mut self) {
        self.end_group_stop();
        self.triggers.note_watched_values(&self.space);
        (self.chosen, self.arrival) = (None, None);
        self.set_mode(Mode::Running);
        self.go();
    }

    pub fn is_in_group_stop(&self) -> bool {
        self.threads.iter().any(|thread| thread.in_group_stop)
    }

    pub fn end_group_stop(&mut self) {
        if std::mem::take(&mut self.is_suspended) || self.is_in_group_stop() {
            self.signal(Signal::SIGCONT);
            (self.threads.iter_mut()).for_each(|thread| thread.in_group_stop = false);
        }
    }

    pub fn signal(&self, signal: Signal) {
        // An untraced rank's pid may have become another's.
        if !Task::list(self.process.pid, self.process.start_time).is_empty() {
            let _ = kill(raw(self.process.pid), signal);
        }
    }

    /// Leaves nothing of ours in a rank, but for the watchpoints of a thread that has not stopped.
    pub fn disarm(&mut self) {
        for thread in &mut self.threads {
            let _ = thread.arm(&[]);
        }
        self.patches.remove_all();
        if !self.threads.iter().any(Thread::is_armed) {
            self.patches.stand_down();
        }
    }

    /// For a rank that has been halted.
    pub fn detach(&mut self) {
        self.waves.release();
        if self.is_suspended {
            self.end_group_stop();
        }
        match self.mode {
            Mode::Gone(_) => return,
            Mode::Lent => self.threads.clear(),
            _ => {}
        }
        self.set_mode(Mode::Gone(Ending::Detached));
        self.halting = None;
        self.release_threads();
    }

    /// A thread in uninterruptible sleep stays ours until it stops, or else becomes the guard's.
    pub fn release_threads(&mut self) {
        while self.release_child().is_some() {}
        self.disarm();
        let stopped = self.threads.extract_if(.., |thread| !thread.is_running);
        stopped.for_each(|mut thread| thread.detach());
        if let Some(handler) = self.patches.handler.take_if(|_| self.threads.is_empty()) {
            handler.set_debugged(false);
        }
    }

    /// Stops tracing a held rank, without letting it run.
    pub fn lend(&mut self) -> Result<(), String> {
        if self
            .threads
            .iter()
            .any(|it| it.is_running && !it.is_exiting)
        {
            return Err(
                "A thread is in uninterruptible sleep, so gdb would hang. Try again later."
                    .to_owned(),
            );
        }
        self.threads.iter_mut().for_each(Thread::put_signal_back);
        // Someone else's stop is not ours to end.
        self.is_suspended = !self.is_in_group_stop();
        if self.is_suspended {
            self.patches.guard(Note::Suspended);
        }
        // Once one thread is in a group stop, the others join it as they are let go.
        for (index, thread) in self.stopped_threads().enumerate() {
            let (pid, tid) = (thread.pid, thread.tid);
            let begins = index == 0 && !thread.in_group_stop;
            if begins {
                sys::signal_thread(pid, tid, libc::SIGSTOP);
            }
            sys::restart(libc::PTRACE_DETACH, tid, 0);
            let (task, since) = (Task { pid, tid, state: 0 }, Instant::now());
            while task.refreshed().is_some_and(|task| task.state != b'T')
                && since.elapsed() < STOP_LIMIT
            {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        self.mode = Mode::Lent;
        Ok(())
    }
}
