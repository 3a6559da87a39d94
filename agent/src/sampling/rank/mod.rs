//! The samples of one rank. This file takes them; `state` and `report` draw the results.

mod copy;
mod report;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::errno::Errno;
use whyhang_arguments::ThreadView;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::unwind;
use whyhang_debuginfo::unwind::{Stack, StackEnd};
use whyhang_model::gap::{OwnFault, Reason, SamplingReason};
use whyhang_model::{Doubt, Gap, GapKind, MpiCall, Pid, ProgressBaseline, Snapshot};
use whyhang_protocol::RankProcess;
use whyhang_target::memory::Backed;
use whyhang_target::process::capture::Capture;
use whyhang_target::process::hold::Held;
use whyhang_target::process::refusal;
use whyhang_target::process::task::{Stat, Task};
use whyhang_target::timeout;

pub use self::copy::CopyPlan;
use super::decisions::{DecisionReader, DecisionRequest};
use super::earlier_failures::EarlierFailureReader;
use super::outside_waits::OutsideWaitReader;
use super::progress::{MpiDataTracker, ProgressTracker};
use super::repetitions::RepetitionReader;
use super::thread::{StackDefect, ThreadSample, UnwoundThread};
use crate::mpi::arguments::ArgumentReader;
use crate::mpi::record::{self, RankRecord, RecordSummary};
use whyhang_python::PythonReader;
use whyhang_queues::QueueReaders;
use whyhang_training::TrainingReader;

/// The pages that are copied for a thread besides the top of its stack.
const MAX_EXTRA_PAGES: usize = 256;

pub struct RankSampler {
    pub process: RankProcess,
    pub wanted: SymbolRequests,
    catalog: Arc<Catalog>,
    space: Option<AddressSpace>,
    tasks: Vec<Task>,
    /// A thread has begun since the last sample, or was missed by it.
    has_new_thread: bool,
    /// The samples of each thread, oldest first.
    history: BTreeMap<Pid, Vec<ThreadSample>>,
    extra_pages: BTreeMap<Pid, Vec<u64>>,
    python: PythonReader,
    progress: ProgressTracker,
    mpi_data: MpiDataTracker,
    training: TrainingReader,
    /// With whether the rank has polled since its baseline.
    recorded: Option<(RankRecord, bool)>,
    /// Its histories and its MPI error, as read with its record.
    beside_record: Snapshot,
    /// Its record, when that was last read, said all that its arguments could.
    has_complete_record: bool,
    arguments: ArgumentReader,
    earlier_failures: EarlierFailureReader,
    outside_waits: OutsideWaitReader,
    repetitions: RepetitionReader,
    /// Set if the samples are taken to answer divergences.
    decisions: Option<(Arc<DecisionRequest>, DecisionReader)>,
    doubts: BTreeSet<Doubt>,
    /// The MPI calls that its threads were last seen in.
    calls: Vec<MpiCall>,
    /// Why the latest sample gave nothing.
    failure: Option<Gap>,
    copy_fault: Arc<OnceLock<OwnFault>>,
    has_timer: bool,
    /// Our own debugger traces the rank, so a traced thread is no obstacle.
    pub is_traced_by_us: bool,
}

impl RankSampler {
    pub fn new(
        process: RankProcess,
        baseline: Option<ProgressBaseline>,
        catalog: &Arc<Catalog>,
    ) -> Self {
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
            progress: ProgressTracker::new(baseline),
            mpi_data: MpiDataTracker::default(),
            training: TrainingReader::default(),
            recorded: None,
            beside_record: Snapshot::default(),
            has_complete_record: false,
            arguments: ArgumentReader::default(),
            earlier_failures: EarlierFailureReader::default(),
            outside_waits: OutsideWaitReader::default(),
            repetitions: RepetitionReader::default(),
            decisions: None,
            doubts: BTreeSet::new(),
            calls: Vec::new(),
            failure: None,
            copy_fault: Arc::default(),
            has_timer: false,
            is_traced_by_us: false,
        }
    }

    pub fn answering(mut self, request: Option<Arc<DecisionRequest>>) -> Self {
        self.decisions = request.map(|request| (request, DecisionReader::default()));
        self
    }

    /// Stands in for all samples of a rank that cannot move, such as one in a core file.
    pub fn sample_once(&mut self, space: AddressSpace, captures: &[Capture]) {
        self.python.read_frozen(&space);
        self.space = Some(space);
        for capture in captures {
            self.add_thread_sample(capture, false, &mut true);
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
        let traced = !self.is_traced_by_us && self.tasks.iter().any(|task| task.state == b't');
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
    pub fn add_sample(&mut self, held: Result<Held<Vec<Capture>>, Errno>, compare: bool) {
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
            self.add_thread_sample(capture, compare, &mut fresh_maps);
        }
        // A rank that dies while it is read looks corrupt. What was seen before still holds.
        let mut latest = self.history.values().filter_map(|all| all.last());
        let listed = self.listed_threads();
        let may_be_dying = latest.any(|seen| seen.defect.is_some())
            || captures.len() < self.tasks.len()
            || self.history.keys().any(|tid| !listed.contains(tid));
        if may_be_dying {
            // Its threads do not all end at once.
            self.tasks.retain(Task::stays);
        }
        self.failure = self.tasks.is_empty().then(refusal::exited);
        for capture in captures.iter().filter(|_| self.tasks.is_empty()) {
            self.history.entry(capture.tid).or_default().pop();
        }
        let listed = self.listed_threads();
        self.history
            .retain(|tid, seen| (listed.is_empty() || listed.contains(tid)) && !seen.is_empty());
    }

    fn listed_threads(&self) -> BTreeSet<Pid> {
        self.tasks.iter().map(|task| task.tid).collect()
    }

    fn add_thread_sample(&mut self, capture: &Capture, compare: bool, fresh_maps: &mut bool) {
        let Some(space) = self.space.clone() else {
            return;
        };
        let memory = Backed::new(&capture.stack, &space.memory);
        let mut stack = unwind::unwind(capture.registers, &space, &memory);
        // The rank may have loaded a library since its maps were read.
        if !*fresh_maps && leaves_known_code(&stack) {
            *fresh_maps = true;
            self.space = Some(space.refreshed());
            return self.add_thread_sample(capture, compare, fresh_maps);
        }
        record::name_indirect_calls(&mut stack, &memory);
        let read_late = !memory.late_pages().is_empty();
        let mut seen = ThreadSample::new(&stack, capture, &space, read_late);
        if compare {
            seen.digest(&stack, capture, &space, &memory);
        } else if space.live_thread().is_none() {
            seen.note_wait(&stack, capture, &space);
        }
        let thread = (&stack, capture, &memory);
        let python = (self.python).stack_of(thread, seen.has_digests(), &space, &mut self.wanted);
        seen.add_python(python);
        let late_pages = memory.late_pages();
        let thread = UnwoundThread {
            process: self.process,
            space: &space,
            capture,
            stack: &stack,
            memory: &memory,
            sample: &seen,
        };
        if let Some((request, reader)) = &mut self.decisions {
            reader.note(request, &thread, &self.python);
        } else {
            self.earlier_failures.note(&thread, &mut self.wanted);
            self.outside_waits.note(&thread);
            let view = ThreadView {
                space: &space,
                stack: &stack,
                memory: &memory,
                thread_pointer: capture.thread_pointer,
            };
            (self.arguments).note(capture.tid, &view, seen.runtime_thread.is_some());
            self.repetitions.note(&thread, &mut self.wanted);
        }
        let pages = self.extra_pages.entry(capture.tid).or_default();
        pages.extend(late_pages);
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
            self.training.note_progress(&space);
        }
    }

    pub fn awaits_traffic(&self) -> bool {
        self.progress.awaits_traffic()
    }

    pub fn note_traffic(&mut self, reader: &mut QueueReaders) {
        if let Some(space) = self.readable().cloned() {
            self.progress.note_traffic(&space, reader);
        }
    }

    pub fn note_mpi_data(&mut self) {
        let space = self.readable().cloned();
        if let Some(space) = space.filter(|_| !self.progress.has_counter()) {
            self.mpi_data.note(self.process.pid, &space);
        }
    }

    /// For how long the rank has stood still, and whether it waits in a call. None if it has moved.
    pub fn standstill(&self) -> Option<(Duration, bool)> {
        let summary = RecordSummary::of(self.readable()?)?;
        let duration = self.progress.standstill(self.process, &summary)?;
        Some((duration, summary.is_waiting()))
    }

    fn is_incomplete(&self) -> bool {
        (self.tasks.iter()).any(|task| !self.history.contains_key(&task.tid))
    }

    /// Whether one more sample is likely to give a better result.
    pub fn needs_another_sample(&self) -> bool {
        let mut latest = self.history.values().filter_map(|all| all.last());
        match &self.failure {
            // Another whyhang holds a rank only for a moment, and a refused last sample costs the record.
            Some(gap) => {
                let was_refused = matches!(gap.reason, Reason::Process(_));
                gap.kind != GapKind::Exited && (was_refused || self.history.is_empty())
            }
            None => {
                self.is_incomplete()
                    || latest.any(|o| o.defect.is_some_and(StackDefect::is_transient))
            }
        }
    }
}

fn leaves_known_code(stack: &Stack) -> bool {
    matches!(stack.end, StackEnd::Corrupt | StackEnd::NoRules)
        || stack.frames.iter().any(|frame| frame.place.is_none())
}

/// For a rank whose reading blocked in the kernel.
pub fn unresponsive(pid: Pid) -> Gap {
    let main = Task {
        pid,
        tid: pid,
        state: 0,
    };
    let read = timeout::run(Duration::from_millis(200), move || main.refreshed());
    let state = read.flatten().map(|task| task.state.into());
    Gap::new(GapKind::Held, SamplingReason::ReadBlockedInKernel { state })
}
