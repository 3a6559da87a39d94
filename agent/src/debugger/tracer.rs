//! The one thread that traces all ranks of this host.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::EventFd;
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::debug::{Action, Cause, Ending, Fact, Facts};
use whyhang_model::{Pid, RankSet};
use whyhang_protocol::{Event, RankProcess};
use whyhang_target::process::capture::Capture;
use whyhang_target::process::hold::Held;
use whyhang_target::process::task::Task;
use whyhang_target::process::unstoppable;

use super::gate::Gate;
use super::places::{self, Atlas};
use super::rank::{Mode, STOP_LIMIT, Traced};
use super::stride::Stride;
use super::sys::{self, Status};
use crate::sampling::CopyPlan;

/// How soon a halt that a thread does not answer is looked at again.
const PATIENT_MILLISECONDS: u16 = 200;
/// Ranks that trap without a pause must not keep orders waiting.
const STATUSES_PER_TURN: usize = 1024;

pub type Errand = Box<dyn FnOnce(&mut Tracer) + Send>;

pub struct Tracer {
    pub ranks: Vec<Traced>,
    pub gate: Option<Gate>,
    catalog: Arc<Catalog>,
    atlas: Rc<Atlas>,
    events: Sender<Event>,
    notices: SignalFd,
    /// A new thread's first stop may come before the news of its birth.
    unclaimed: HashMap<Pid, Status>,
}

impl Tracer {
    pub fn new(catalog: Arc<Catalog>, events: Sender<Event>, notices: SignalFd) -> Self {
        Self {
            ranks: Vec::new(),
            gate: None,
            catalog,
            atlas: Rc::default(),
            events,
            notices,
            unclaimed: HashMap::new(),
        }
    }

    /// `bell` rings for each errand.
    pub fn serve(mut self, errands: &Receiver<Errand>, bell: &EventFd) {
        loop {
            let is_busy = self.take_statuses();
            self.admit_caller();
            let _ = bell.read();
            for errand in errands.try_iter() {
                errand(&mut self);
            }
            self.ranks.iter_mut().for_each(Traced::poll_waves);
            self.ranks.iter_mut().for_each(Traced::settle);
            self.tell_news();
            let mut sources = vec![self.notices.as_fd(), bell.as_fd()];
            sources.extend(self.gate.as_ref().map(Gate::descriptor));
            sources.extend(self.ranks.iter().filter_map(|it| it.waves.notifier()));
            let mut sources = Vec::from_iter(sources.into_iter().map(readable));
            let timeout = match self.ranks.iter().any(|rank| rank.halting.is_some()) {
                _ if is_busy => PollTimeout::ZERO,
                true => PATIENT_MILLISECONDS.into(),
                false => PollTimeout::NONE,
            };
            let _ = poll(&mut sources, self.wave_timeout(timeout));
        }
    }

    /// Says whether more may be waiting.
    fn take_statuses(&mut self) -> bool {
        let _ = self.notices.read_signal();
        for _ in 0..STATUSES_PER_TURN {
            let Some((tid, status)) = sys::next_status() else {
                return false;
            };
            if !self.absorb(tid, status) {
                // A stop that keeps its signal hides the others, so each thread is asked.
                let threads = self.ranks.iter().flat_map(|rank| &rank.threads);
                for tid in Vec::from_iter(threads.map(|thread| thread.tid)) {
                    if let Some(status) = sys::status_of(tid) {
                        self.absorb(tid, status);
                    }
                }
                return false;
            }
        }
        true
    }

    /// Says whether the status was new.
    fn absorb(&mut self, tid: Pid, status: Status) -> bool {
        let is_signal = matches!(status, Status::Stopped { event: 0, .. });
        let unclaimed = &mut self.unclaimed;
        match self.ranks.iter_mut().find(|it| it.thread(tid).is_some()) {
            Some(rank) if is_signal && rank.stopped_threads().any(|it| it.tid == tid) => {
                return false;
            }
            Some(rank) => {
                let mut first = |new| unclaimed.remove(&new).or_else(|| sys::await_status(new));
                rank.absorb(tid, status, &mut first);
            }
            None if matches!(status, Status::Stopped { .. }) => {
                return unclaimed.insert(tid, status).is_none();
            }
            None => unclaimed.retain(|&own, _| own != tid),
        }
        true
    }

    pub fn tell_news(&mut self) {
        let mut facts = Facts::default();
        for rank in &mut self.ranks {
            if !std::mem::take(&mut rank.has_news) {
                continue;
            }
            let own = rank.process.rank.into();
            match &rank.mode {
                Mode::Running | Mode::Lent => facts.add(Fact::Running, &own),
                Mode::Gone(ending) => facts.add(Fact::Ended(ending.clone()), &own),
                Mode::Held(stop, values) => {
                    facts.add(Fact::Stopped(stop.clone()), &own);
                    for (&(name, ref value), order) in values.iter().zip(0..) {
                        let (name, value) = (name.to_owned(), value.clone());
                        facts.add(Fact::Value { order, name, value }, &own);
                    }
                }
            }
        }
        self.tell(facts);
    }

    fn tell(&self, facts: Facts) {
        if !facts.0.is_empty() {
            let _ = self.events.send(Event::Changed(facts));
        }
    }

    fn admit_caller(&mut self) {
        let Some(caller) = self.gate.as_ref().and_then(Gate::caller) else {
            return;
        };
        // A rank's own children have its environment.
        if self
            .ranks
            .iter()
            .any(|it| it.process.rank == caller.process.rank)
        {
            return;
        }
        let mut facts = Facts::default();
        facts.add(Fact::Arrived(caller.size), &caller.process.rank.into());
        if let Some(rank) = self.admit(caller.process, &mut facts) {
            let start = (caller.is_before_main).then(|| places::start_of_program(&rank.space));
            match start.flatten() {
                Some(start) => rank.stride = Some(Stride::to_start(rank.current, &start)),
                None => rank.wanted_stop = Some(Cause::Start),
            }
        }
        self.tell(facts);
    }

    fn admit(&mut self, process: RankProcess, facts: &mut Facts) -> Option<&mut Traced> {
        let owner = std::fs::metadata(format!("/proc/{}", process.pid)).ok();
        let known = &self.atlas.sources.owner;
        known.set(known.get().or(owner.map(|folder| folder.uid())));
        match Traced::new(process, &self.catalog, &self.atlas) {
            Ok(rank) => {
                self.ranks.push(rank);
                self.ranks.last_mut()
            }
            Err(gap) => {
                let ending =
                    Ending::Lost(whyhang_model::debug::Loss::CannotAttach(gap.reason.into()));
                facts.add(Fact::Ended(ending), &process.rank.into());
                None
            }
        }
    }

    pub fn join(&mut self, processes: Vec<RankProcess>) {
        let mut facts = Facts::default();
        for process in processes {
            let is_new = self.ranks.iter().all(|it| it.process.rank != process.rank);
            if is_new && let Some(rank) = self.admit(process, &mut facts) {
                rank.wanted_stop = Some(Cause::Interrupt);
            }
        }
        self.tell(facts);
    }

    /// Calls `work` once the threads that `ask` has asked to stop have done so.
    pub fn pinned<T>(
        &mut self,
        ask: impl Fn(&mut Traced) -> bool,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        for rank in &mut self.ranks {
            rank.is_pinned = ask(rank);
        }
        let since = Instant::now();
        loop {
            let is_busy = self.take_statuses();
            let is_done = self.ranks.iter().all(|it| !it.is_pinned || it.is_quiet());
            if is_done || since.elapsed() > STOP_LIMIT {
                break;
            } else if !is_busy {
                let _ = poll(&mut [readable(self.notices.as_fd())], PATIENT_MILLISECONDS);
            }
        }
        let result = work(self);
        for rank in &mut self.ranks {
            rank.is_pinned = false;
            rank.settle();
            rank.resume_threads();
        }
        result
    }

    pub fn act(&mut self, ranks: &RankSet, action: &Action) -> Facts {
        let is_meant =
            |it: &Traced| ranks.contains(it.process.rank) && !matches!(it.mode, Mode::Gone(_));
        let halt = |rank: &mut Traced| is_meant(rank).then(|| rank.halt()).is_some();
        self.pinned(halt, |tracer| {
            let mut facts = Facts::default();
            for rank in tracer.ranks.iter_mut().filter(|rank| is_meant(rank)) {
                let told = rank.act(action).unwrap_or_else(|why| {
                    vec![Fact::Refused(whyhang_model::debug::Refusal::Text(why))]
                });
                for fact in told {
                    facts.add(fact, &rank.process.rank.into());
                }
            }
            facts
        })
    }

    /// Stands in for the hold of an ordinary sample. As there, threads that would notice a stop
    /// are left asleep.
    pub fn copy(
        &mut self,
        plans: Vec<(CopyPlan, Vec<Task>)>,
    ) -> Vec<Result<Held<Vec<Capture>>, Errno>> {
        let tasks = plans.iter().flat_map(|(_, tasks)| tasks.clone());
        let tasks: HashMap<_, _> = tasks.map(|task| (task.tid, task)).collect();
        let spared = unstoppable::find(tasks.values());
        let ask = |rank: &mut Traced| {
            let mut is_meant = false;
            for thread in &mut rank.threads {
                let Some(task) = tasks.get(&thread.tid) else {
                    continue;
                };
                is_meant = true;
                if thread.is_running && !spared.contains(&task.tid) && task.can_stop_unnoticed() {
                    thread.ask_to_stop();
                }
            }
            is_meant
        };
        let since = Instant::now();
        self.pinned(ask, |tracer| {
            let copy = |(plan, tasks): (CopyPlan, Vec<Task>)| {
                let (mut stopped, mut unstopped) = (Vec::new(), Vec::new());
                let pid = tasks.first().map(|task| task.pid);
                let rank = tracer.ranks.iter().find(|it| Some(it.process.pid) == pid);
                let rank = rank.ok_or(Errno::ESRCH)?;
                for mut task in tasks {
                    let thread = rank.stopped_threads().find(|it| it.tid == task.tid);
                    // It may have been listed during a stop that is ours alone.
                    task.state = match thread {
                        Some(it) if it.in_group_stop || !rank.is_free(it.tid) => b't',
                        _ if task.state == b't' => b'R',
                        _ => task.state,
                    };
                    match thread.and_then(|thread| thread.registers()) {
                        Some(registers) => stopped.push((task, registers)),
                        None => unstopped.push(task),
                    }
                }
                Ok(Held {
                    result: Some(plan.copy(stopped)),
                    unstopped,
                    duration: since.elapsed(),
                })
            };
            plans.into_iter().map(copy).collect()
        })
    }

    pub fn detach(&mut self) {
        self.gate.iter_mut().for_each(|gate| gate.is_open = true);
        let halt = |rank: &mut Traced| {
            rank.halt();
            true
        };
        self.pinned(halt, |tracer| {
            tracer.ranks.iter_mut().for_each(Traced::detach)
        });
    }

    pub fn kill(&mut self) {
        let ours = self
            .ranks
            .iter()
            .filter(|it| !matches!(it.mode, Mode::Gone(_)));
        ours.for_each(|rank| rank.signal(Signal::SIGKILL));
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
