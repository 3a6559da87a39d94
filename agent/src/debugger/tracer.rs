//! The one thread that traces all ranks of this host.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::EventFd;
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use whyhang_debugger::control::{RankMode, STOP_TIMEOUT};
use whyhang_debugger::source::{SourceIndex, hooks};
use whyhang_debugger::stepping::StepPlan;
use whyhang_debuginfo::binary::Catalog;
use whyhang_gpu::amd::control::{CodeObjectCache, Gpu};
use whyhang_model::debug::{Action, Cause, Ending, Fact, Facts, Loss};
use whyhang_model::{Pid, RankSet};
use whyhang_protocol::{Event, RankProcess};
use whyhang_target::process::tracee::{self, WaitStatus};

use super::actions;
use super::log_batches::LogBatches;
use super::rank::{TracedRank, statuses};
use super::startup_barrier::StartupBarrier;

/// How soon a halt that a thread does not answer is looked at again.
const HALT_POLL_MILLISECONDS: u16 = 200;
/// Ranks that trap without a pause must not keep requests waiting.
const STATUSES_PER_TURN: usize = 1024;

pub type TracerTask = Box<dyn FnOnce(&mut Tracer) + Send>;

pub struct Tracer {
    pub ranks: Vec<TracedRank>,
    pub barrier: Option<StartupBarrier>,
    catalog: Arc<Catalog>,
    sources: Rc<SourceIndex>,
    gpu_code: Arc<CodeObjectCache>,
    events: Sender<Event>,
    log: LogBatches,
    child_signals: SignalFd,
    /// A new thread's first stop may come before its parent's report of it.
    unclaimed: HashMap<Pid, WaitStatus>,
}

impl Tracer {
    pub fn new(catalog: Arc<Catalog>, events: Sender<Event>, child_signals: SignalFd) -> Self {
        Self {
            ranks: Vec::new(),
            barrier: None,
            gpu_code: Arc::new(CodeObjectCache::new(&catalog)),
            catalog,
            sources: Rc::default(),
            events,
            log: LogBatches::default(),
            child_signals,
            unclaimed: HashMap::new(),
        }
    }

    /// `wakeup` is written to for each task.
    pub fn serve(mut self, tasks: &Receiver<TracerTask>, wakeup: &EventFd) {
        loop {
            let is_busy = self.take_statuses();
            self.attach_waiting_rank();
            let _ = wakeup.read();
            for task in tasks.try_iter() {
                task(&mut self);
            }
            self.ranks
                .iter_mut()
                .for_each(|rank| rank.waves.poll(&mut rank.run));
            self.ranks.iter_mut().for_each(TracedRank::finish_halt);
            self.report_changes();
            let mut descriptors = vec![self.child_signals.as_fd(), wakeup.as_fd()];
            descriptors.extend(self.barrier.as_ref().map(StartupBarrier::descriptor));
            descriptors.extend(
                self.ranks
                    .iter()
                    .filter_map(|it| it.waves.gpu().map(Gpu::notifier)),
            );
            let mut descriptors = Vec::from_iter(descriptors.into_iter().map(readable));
            let timeout = match self.ranks.iter().any(|rank| rank.run.is_halting()) {
                _ if is_busy => PollTimeout::ZERO,
                true => HALT_POLL_MILLISECONDS.into(),
                false => PollTimeout::NONE,
            };
            let _ = poll(&mut descriptors, self.shorten(timeout));
        }
    }

    /// Shortens the tracer's sleep for what no signal announces.
    fn shorten(&self, otherwise: PollTimeout) -> PollTimeout {
        let now = Instant::now();
        let due = |rank: &TracedRank| {
            // The host's threads were stopped already when a wave stopped.
            let is_halted =
                rank.run.is_halting() && rank.run.threads.iter().all(|it| !it.is_running);
            is_halted
                .then_some(now)
                .or_else(|| rank.waves.gpu()?.deadline())
        };
        let due = self.ranks.iter().filter_map(due).chain(self.log.due);
        let rest = due.min().map(|due| due - now);
        let rest =
            rest.and_then(|rest| PollTimeout::try_from(rest.as_micros().div_ceil(1000)).ok());
        rest.filter(|&rest| otherwise.is_none() || rest < otherwise)
            .unwrap_or(otherwise)
    }

    /// Says whether more may be waiting.
    fn take_statuses(&mut self) -> bool {
        let _ = self.child_signals.read_signal();
        for _ in 0..STATUSES_PER_TURN {
            let Some((tid, status)) = tracee::next_status() else {
                return false;
            };
            if !self.handle_status(tid, status) {
                // A stop that keeps its signal hides the others, so each thread is asked.
                let threads = self.ranks.iter().flat_map(|rank| rank.run.threads.iter());
                for tid in Vec::from_iter(threads.map(|thread| thread.tid)) {
                    if let Some(status) = tracee::status_of(tid) {
                        self.handle_status(tid, status);
                    }
                }
                return false;
            }
        }
        true
    }

    /// Says whether the status was new.
    fn handle_status(&mut self, tid: Pid, status: WaitStatus) -> bool {
        let is_signal = matches!(status, WaitStatus::Stopped { event: 0, .. });
        let unclaimed = &mut self.unclaimed;
        match self
            .ranks
            .iter_mut()
            .find(|it| it.run.threads.get(tid).is_some())
        {
            Some(rank) if is_signal && rank.run.threads.stopped().any(|it| it.tid == tid) => {
                return false;
            }
            Some(rank) => {
                let mut first = |new| unclaimed.remove(&new).or_else(|| tracee::await_status(new));
                statuses::handle(rank, tid, status, &mut first);
            }
            // It was killed while its rank was being let go, and so could not be detached then.
            None if matches!(
                status,
                WaitStatus::Stopped {
                    event: nix::libc::PTRACE_EVENT_EXIT,
                    ..
                }
            ) =>
            {
                tracee::restart(nix::libc::PTRACE_DETACH, tid, 0);
            }
            None if matches!(status, WaitStatus::Stopped { .. }) => {
                return unclaimed.insert(tid, status).is_none();
            }
            None => unclaimed.retain(|&own, _| own != tid),
        }
        true
    }

    pub fn report_changes(&mut self) {
        let mut facts = Facts::default();
        for rank in &mut self.ranks {
            let own = rank.program.process.rank.into();
            let Some(mode) = rank.run.take_mode_change() else {
                continue;
            };
            match mode {
                RankMode::Running | RankMode::Lent => facts.add(Fact::Running, &own),
                RankMode::Gone(ending) => facts.add(Fact::Ended(ending.clone()), &own),
                RankMode::Held(stop, values) => {
                    facts.add(Fact::Stopped(stop.clone()), &own);
                    for (&(name, ref value), order) in values.iter().zip(0..) {
                        let (name, value) = (name.to_owned(), value.clone());
                        facts.add(Fact::Value { order, name, value }, &own);
                    }
                }
            }
        }
        if !facts.0.is_empty() && self.ranks.iter().any(TracedRank::was_let_die) {
            (self.ranks.iter_mut()).for_each(|rank| rank.fatal.is_job_ending = true);
        }
        (self.log).add_to(&mut facts, &mut self.ranks, self.events.len());
        self.report(facts);
    }

    fn report(&self, facts: Facts) {
        if !facts.0.is_empty() {
            let _ = self.events.send(Event::Changed(facts));
        }
    }

    fn attach_waiting_rank(&mut self) {
        let Some(waiting) = self.barrier.as_ref().and_then(StartupBarrier::accept) else {
            return;
        };
        // A rank's own children have its environment.
        if self
            .ranks
            .iter()
            .any(|it| it.program.process.rank == waiting.process.rank)
        {
            return;
        }
        let mut facts = Facts::default();
        facts.add(Fact::Arrived(waiting.size), &waiting.process.rank.into());
        if let Some(rank) = self.attach(waiting.process, &mut facts) {
            let start =
                (waiting.is_before_main).then(|| hooks::start_of_program(&rank.program.space));
            match start.flatten() {
                Some(start) => rank.step = Some(StepPlan::to_start(rank.selection.thread, &start)),
                None => rank.run.requested_stop = Some(Cause::Start),
            }
        }
        self.report(facts);
    }

    fn attach(&mut self, process: RankProcess, facts: &mut Facts) -> Option<&mut TracedRank> {
        let owner = std::fs::metadata(format!("/proc/{}", process.pid)).ok();
        let known = &self.sources.files.owner;
        known.set(known.get().or(owner.map(|folder| folder.uid())));
        self.sources.scripts.owner.set(known.get());
        match TracedRank::attach(process, &self.catalog, &self.sources, &self.gpu_code) {
            Ok(rank) => {
                self.ranks.push(rank);
                self.ranks.last_mut()
            }
            Err(gap) => {
                tracing::debug!(rank = process.rank.0, reason = ?gap.reason, "cannot trace the rank");
                let ending = Ending::Lost(Loss::CannotAttach(gap.reason.into()));
                facts.add(Fact::Ended(ending), &process.rank.into());
                None
            }
        }
    }

    pub fn join(&mut self, processes: Vec<RankProcess>) {
        let mut facts = Facts::default();
        for process in processes {
            let is_new = self
                .ranks
                .iter()
                .all(|it| it.program.process.rank != process.rank);
            if is_new && let Some(rank) = self.attach(process, &mut facts) {
                rank.run.requested_stop = Some(Cause::Interrupt);
            }
        }
        self.report(facts);
    }

    /// Calls `work` once the threads that `ask` has asked to stop have done so.
    pub fn pinned<T>(
        &mut self,
        ask: impl Fn(&mut TracedRank) -> bool,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        for rank in &mut self.ranks {
            rank.run.is_pinned = ask(rank);
        }
        let since = Instant::now();
        loop {
            let is_busy = self.take_statuses();
            let is_done = self
                .ranks
                .iter()
                .all(|it| !it.run.is_pinned || it.run.threads.have_stopped());
            if is_done || since.elapsed() > STOP_TIMEOUT {
                break;
            } else if !is_busy {
                let _ = poll(
                    &mut [readable(self.child_signals.as_fd())],
                    HALT_POLL_MILLISECONDS,
                );
            }
        }
        let result = work(self);
        for rank in &mut self.ranks {
            rank.run.is_pinned = false;
            rank.finish_halt();
            rank.resume_threads();
        }
        result
    }

    pub fn act(&mut self, ranks: &RankSet, action: &Action) -> Facts {
        let is_meant =
            |it: &TracedRank| ranks.contains(it.program.process.rank) && !it.run.is_gone();
        let halt = |rank: &mut TracedRank| is_meant(rank).then(|| rank.run.halt()).is_some();
        self.pinned(halt, |tracer| {
            let mut facts = Facts::default();
            // Breakpoints outlive their ranks, for the next run.
            for rank in tracer.ranks.iter().filter(|it| it.run.is_gone()) {
                let own = RankSet::from(rank.program.process.rank);
                if *action == Action::Breakpoints && own.is_subset(ranks) {
                    let all = rank.breakpoints.describe(&rank.program.sources);
                    all.into_iter().for_each(|fact| facts.add(fact, &own));
                }
            }
            for rank in tracer.ranks.iter_mut().filter(|rank| is_meant(rank)) {
                let answers =
                    actions::perform(rank, action).unwrap_or_else(|it| vec![Fact::Refused(it)]);
                for fact in answers {
                    facts.add(fact, &rank.program.process.rank.into());
                }
            }
            facts
        })
    }

    pub fn detach(&mut self) {
        self.barrier
            .iter_mut()
            .for_each(|barrier| barrier.is_open = true);
        let halt = |rank: &mut TracedRank| {
            rank.run.halt();
            true
        };
        self.pinned(halt, |tracer| {
            tracer.ranks.iter_mut().for_each(TracedRank::detach)
        });
    }

    pub fn kill(&mut self) {
        let ours = self.ranks.iter().filter(|it| !it.run.is_gone());
        ours.for_each(|rank| rank.run.threads.signal(Signal::SIGKILL));
    }
}

/// A fault of ours must not cost the job either.
impl Drop for Tracer {
    fn drop(&mut self) {
        self.detach();
    }
}

fn readable(source: std::os::fd::BorrowedFd) -> PollFd {
    PollFd::new(source, PollFlags::POLLIN)
}
