//! The agent of one rank: what it has seen so far, and what it makes of that.

mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::errno::Errno;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::unwind;
use whyhang_debuginfo::unwind::{Stack, StackEnd};
use whyhang_model::gap::OwnFault;
use whyhang_model::{
    Doubt, FrameRole, Gap, GapKind, MpiCall, Pid, ProgressBaseline, RankSet, SnapshotBuilder,
    Symbols, ThreadState,
};
use whyhang_protocol::RankProcess;
use whyhang_target::memory::Backed;
use whyhang_target::process::capture::Capture;
use whyhang_target::process::hold::{Held, Stopped};
use whyhang_target::process::maps::Maps;
use whyhang_target::process::refusal;
use whyhang_target::process::task::{Stat, Task};
use whyhang_target::{own_fault, timeout};

use crate::mpi::queues::QueueReaders;
use crate::mpi::record::Recorded;
use crate::python::{self, PythonPlan, PythonReader};
use crate::sampling::library_data::LibraryData;
use crate::sampling::motion::Signs;
use crate::sampling::observation::{Observation, StackDefect};
use crate::sampling::progress::Progress;
use crate::sampling::{motion, runtime_threads};

/// The pages that are copied for a thread besides the top of its stack.
const MAX_EXTRA_PAGES: usize = 256;
const CHECK_KERNEL: &str =
    "Check the file systems and devices that the rank uses, and the kernel's log.";

pub struct RankSampler {
    pub process: RankProcess,
    pub wanted: SymbolRequests,
    catalog: Arc<Catalog>,
    space: Option<AddressSpace>,
    tasks: Vec<Task>,
    /// A thread has begun since the last sample, or was missed by it.
    has_new_thread: bool,
    history: BTreeMap<Pid, Vec<Observation>>,
    extra_pages: BTreeMap<Pid, Vec<u64>>,
    python: PythonReader,
    progress: Progress,
    library_data: LibraryData,
    recorded: Option<(Recorded, bool)>,
    doubts: BTreeSet<Doubt>,
    /// The MPI calls that its threads were last seen in.
    calls: Vec<MpiCall>,
    /// Why the latest sample gave nothing.
    failure: Option<Gap>,
    copy_fault: Arc<OnceLock<OwnFault>>,
    has_timer: bool,
    /// Our own debugger traces the rank, so a traced thread is no obstacle.
    pub is_ours: bool,
}

/// What the tracer needs to copy a rank while it is stopped.
pub struct CopyPlan {
    maps: Arc<Maps>,
    extra_pages: BTreeMap<Pid, Vec<u64>>,
    python: Option<PythonPlan>,
    /// Where a panic is left for the rank's agent: the tracer would take it for a blocked read.
    fault: Arc<OnceLock<OwnFault>>,
}

impl CopyPlan {
    pub fn copy(self, stopped: Stopped) -> Vec<Capture> {
        let slot = Arc::clone(&self.fault);
        let captures = own_fault::catch(|| self.capture(stopped));
        (captures.map_err(|fault| slot.set(fault))).unwrap_or_default()
    }

    fn capture(self, stopped: Stopped) -> Vec<Capture> {
        self.python.into_iter().for_each(PythonPlan::carry_out);
        let capture = |(task, registers): (Task, _)| {
            let pages = self.extra_pages.get(&task.tid).map_or(&[][..], |all| all);
            Capture::of_stopped(task, &registers, &self.maps, pages)
        };
        stopped.into_iter().map(capture).collect()
    }
}

impl RankSampler {
    pub fn new(
        process: RankProcess,
        baseline: Option<ProgressBaseline>,
        catalog: &Arc<Catalog>,
    ) -> Self {
        let mut progress = Progress::default();
        progress.baseline = baseline;
        Self {
            process,
            wanted: SymbolRequests::default(),
            catalog: Arc::clone(catalog),
            space: None,
            tasks: Vec::new(),
            has_new_thread: false,
            history: BTreeMap::new(),
            extra_pages: BTreeMap::new(),
            python: PythonReader::new(process),
            progress,
            library_data: LibraryData::default(),
            recorded: None,
            doubts: BTreeSet::new(),
            calls: Vec::new(),
            failure: None,
            copy_fault: Arc::default(),
            has_timer: false,
            is_ours: false,
        }
    }

    /// Stands in for all samples of a rank that cannot move, such as one in a core file.
    pub fn sample_once(&mut self, space: AddressSpace, captures: &[Capture]) {
        self.python.look_at_still(&space);
        self.space = Some(space);
        for capture in captures {
            self.observe(capture, false, &mut true);
        }
    }

    /// Does all that can be done before the rank is stopped.
    pub fn prepare(&mut self) -> Option<(CopyPlan, Vec<Task>)> {
        let pid = self.process.pid;
        self.tasks = Task::list(pid, self.process.start_time);
        let Some(living) = self.tasks.first() else {
            self.failure = Some(refusal::exited());
            return None;
        };
        let known = self.space.take().filter(|space| {
            let mut tids = self.tasks.iter().map(|task| task.tid);
            tids.any(|tid| Some(tid) == space.live_thread())
        });
        self.space = known.or_else(|| AddressSpace::read(living.tid, &self.catalog).ok());
        let traced = !self.is_ours && self.tasks.iter().any(|task| task.state == b't');
        let Some(space) = self.space.as_ref().filter(|_| !traced) else {
            self.failure = Some(refusal::explain(pid, &self.tasks));
            return None;
        };
        if self.history.is_empty() {
            let stat = Stat::read(&format!("/proc/{pid}/stat"));
            self.has_timer = stat.is_some_and(|stat| stat.handles_timers());
        }
        let plan = CopyPlan {
            maps: Arc::clone(&space.maps),
            extra_pages: self.extra_pages.clone(),
            python: self.python.plan(space),
            fault: Arc::clone(&self.copy_fault),
        };
        Some((plan, self.tasks.clone()))
    }

    /// Unwinds what the hold gave, and reads the threads that it spared.
    pub fn absorb(&mut self, held: Result<Held<Vec<Capture>>, Errno>, compare: bool) {
        let (Ok(held), Some(space)) = (held, self.space.clone()) else {
            self.failure = Some(refusal::explain(self.process.pid, &self.tasks));
            return;
        };
        if let Some(fault) = std::mem::take(&mut self.copy_fault).get() {
            self.failure = Some(fault.gap(GapKind::OwnFault));
            return;
        }
        let Some(mut captures) = held.result else {
            self.failure = Some(unresponsive(self.process.pid));
            return;
        };
        let stopped = captures.len();
        for task in held.unstopped {
            let pages = self.extra_pages.get(&task.tid).map_or(&[][..], |all| all);
            captures.extend(Capture::of_sleeping(task, &space.maps, pages));
        }
        self.python.after_hold(&space, &captures[stopped..]);
        let mut fresh_maps = false;
        for capture in &captures {
            self.observe(capture, compare, &mut fresh_maps);
        }
        // A rank that dies while it is read looks corrupt. What was seen before still holds.
        let mut latest = self.history.values().filter_map(|all| all.last());
        let is_gone = |tid: &Pid| self.tasks.iter().all(|task| task.tid != *tid);
        let is_odd = latest.any(|seen| seen.flaw.is_some())
            || captures.len() < self.tasks.len()
            || self.history.keys().any(is_gone);
        if is_odd {
            // Its threads do not all end at once.
            self.tasks.retain(Task::stays);
        }
        self.failure = self.tasks.is_empty().then(refusal::exited);
        for capture in captures.iter().filter(|_| self.tasks.is_empty()) {
            self.history.entry(capture.tid).or_default().pop();
        }
        let is_listed =
            |tid: &Pid| self.tasks.is_empty() || self.tasks.iter().any(|t| t.tid == *tid);
        self.history
            .retain(|tid, seen| is_listed(tid) && !seen.is_empty());
    }

    fn observe(&mut self, capture: &Capture, compare: bool, fresh_maps: &mut bool) {
        let Some(space) = self.space.clone() else {
            return;
        };
        let memory = Backed::new(&capture.stack, &space.memory);
        let mut stack = unwind::unwind(capture.registers, &space, &memory);
        // The rank may have loaded a library since its maps were read.
        if !*fresh_maps && leaves_known_code(&stack) {
            *fresh_maps = true;
            self.space = Some(space.refreshed());
            return self.observe(capture, compare, fresh_maps);
        }
        python::name_indirect_calls(&mut stack, &memory);
        let read_late = !memory.late_pages().is_empty();
        let mut seen = Observation::new(&stack, capture.state.clone(), read_late);
        seen.passive = runtime_threads::passive(&stack, capture.call, &space);
        seen.pool_sleep = runtime_threads::pool_sleep(&stack, capture, &space);
        if compare {
            seen.digest(&stack, capture, &space, &memory);
        } else if space.live_thread().is_none() {
            seen.wait = crate::sampling::locks::wait_of(&stack, capture.call, &space.memory);
        }
        let thread = (&stack, capture, &memory);
        (self.python).add_to(&mut seen, thread, &space, &mut self.wanted);
        let pages = self.extra_pages.entry(capture.tid).or_default();
        pages.extend(memory.late_pages());
        pages.drain(..pages.len().saturating_sub(MAX_EXTRA_PAGES));
        for place in stack.frames.iter().flat_map(|frame| &frame.place) {
            self.wanted.add(place);
        }
        self.history.entry(capture.tid).or_default().push(seen);
    }

    pub fn has_exited(&self) -> bool {
        (self.failure.as_ref()).is_some_and(|gap| gap.kind == GapKind::Exited)
    }

    fn readable(&self) -> Option<&AddressSpace> {
        (self.space.as_ref()).filter(|_| !self.history.is_empty() && !self.has_exited())
    }

    pub fn note_progress(&mut self, reader: &mut QueueReaders) {
        if let Some(space) = self.readable().cloned() {
            self.progress.note(self.process, &space, reader);
        }
    }

    pub fn note_library_data(&mut self) {
        let space = self.readable().cloned();
        if let Some(space) = space.filter(|_| !self.progress.has_counter()) {
            self.library_data.note(self.process.pid, &space);
        }
    }

    pub fn standstill(&self) -> Option<(Duration, bool)> {
        self.progress.standstill(self.process, self.readable()?)
    }

    pub fn add_queues(&self, reader: &mut QueueReaders, host: &mut SnapshotBuilder) {
        match self
            .readable()
            .map(|space| reader.read(self.process, space))
        {
            Some(Ok(reading)) => reading.add_to(host, self.process.rank, &self.calls),
            Some(Err(gap)) => host.part.add_gap(gap, &self.process.rank.into()),
            None => {}
        }
    }

    fn is_incomplete(&self) -> bool {
        (self.tasks.iter()).any(|task| !self.history.contains_key(&task.tid))
    }

    /// Whether one more look is likely to give a better result.
    pub fn wants_another_look(&self) -> bool {
        let mut latest = self.history.values().filter_map(|all| all.last());
        match &self.failure {
            // Another whyhang holds a rank only for a moment.
            Some(gap) => gap.kind != GapKind::Exited && self.history.is_empty(),
            None => {
                self.is_incomplete() || latest.any(|o| o.flaw.is_some_and(StackDefect::is_passing))
            }
        }
    }

    pub fn add_stacks(&mut self, names: &Symbols, host: &mut SnapshotBuilder) {
        let (part, ranks) = (&mut host.part, RankSet::from(self.process.rank));
        let lasting = self.has_exited() || self.history.is_empty();
        if let Some(gap) = (self.failure.clone()).filter(|gap| gap.kind == GapKind::OwnFault) {
            part.add_gap(gap, &ranks);
        }
        if let Some(mut gap) = self.failure.clone().filter(|_| lasting) {
            if !self.history.is_empty() {
                gap = Gap::worded(
                    gap.kind,
                    format!("{} since its stack was taken", gap.why()),
                    gap.remedy(),
                );
            }
            part.add_gap(gap, &ranks);
        } else {
            for task in self
                .tasks
                .iter()
                .filter(|t| !self.history.contains_key(&t.tid))
            {
                part.add_gap(unstoppable(&task.thread_state()), &ranks);
            }
        }
        let frames = self
            .history
            .values()
            .flatten()
            .flat_map(|seen| &seen.frames);
        if let Some(gap) = self.python.gap(frames) {
            part.add_gap(gap.clone(), &ranks);
        }
        let signs = Signs {
            moved: self.progress.moved,
            called: self.library_data.shows_call,
            has_timer: self.has_timer,
        };
        self.calls.clear();
        let mut counts = BTreeMap::<_, u32>::new();
        for (thread, flaw) in motion::summarise(&self.history, self.process.pid, signs, names) {
            let is_stuck = matches!(thread.state, ThreadState::Uninterruptible { .. });
            let stuck = is_stuck.then(|| unstoppable(&thread.state));
            for gap in flaw.map(StackDefect::gap).into_iter().chain(stuck) {
                part.add_gap(gap, &ranks);
            }
            self.calls.extend(
                names
                    .parts(&thread.frames)
                    .into_iter()
                    .filter_map(FrameRole::into_call),
            );
            *counts.entry(thread).or_default() += 1;
        }
        for threads in counts {
            *part.threads.entry(threads).or_default() |= &ranks;
        }
        if self.failure.is_none() {
            self.add_state(host, names);
        }
    }
}

fn leaves_known_code(stack: &Stack) -> bool {
    matches!(stack.end, StackEnd::Corrupt | StackEnd::NoRules)
        || stack.frames.iter().any(|frame| frame.place.is_none())
}

fn unstoppable(state: &ThreadState) -> Gap {
    match state {
        ThreadState::Uninterruptible { kernel_function } => Gap::worded(
            GapKind::Held,
            format!(
                "a thread cannot be stopped: it is in uninterruptible sleep (state D){}",
                (kernel_function.as_ref()).map_or(String::new(), |name| format!(" in {name}"))
            ),
            CHECK_KERNEL,
        ),
        _ => Gap::worded(
            GapKind::PartialStack,
            "a thread did not stop in time, or would not hold still, and has no stack",
            "Attach again.",
        ),
    }
}

/// For a rank whose reading blocked in the kernel.
pub fn unresponsive(pid: Pid) -> Gap {
    let main = Task {
        pid,
        tid: pid,
        state: 0,
    };
    let read = timeout::run(Duration::from_millis(200), move || main.refreshed());
    let state = read.flatten().map_or('?', |task| task.state.into());
    Gap::worded(
        GapKind::Held,
        format!("reading the process blocked in the kernel; it is in state {state}"),
        CHECK_KERNEL,
    )
}
