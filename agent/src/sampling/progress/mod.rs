//! Whether a rank makes progress.
//!
//! The best evidence is a counter: the recorder's, or else that of the MPI library. Without one,
//! the queue readers look for traces of traffic, and `mpi_data` for traces of calls. `motion` puts
//! this together with the threads' samples.

pub mod motion;
mod mpi_data;

use std::time::{Duration, Instant};

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{MIN_CPU_TIME, OperationKind, ProgressBaseline};
use whyhang_protocol::RankProcess;
use whyhang_target::process::task::Task;

pub use self::mpi_data::MpiDataTracker;
use crate::mpi::record;
use crate::mpi::record::{RankRecord, RecordSummary};
use whyhang_queues::QueueReaders;

/// How long a rank whose last call was a poll is given to get a processor.
const SCHEDULING_TIMEOUT: Duration = Duration::from_secs(1);
const SCHEDULING_PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct ProgressTracker {
    pub moved: bool,
    /// From a watcher, or from our own first sample.
    baseline: Option<ProgressBaseline>,
    first_count: Option<u64>,
    first_traffic: Option<u64>,
}

impl ProgressTracker {
    pub fn new(baseline: Option<ProgressBaseline>) -> Self {
        Self {
            baseline,
            ..Self::default()
        }
    }

    pub fn note(&mut self, process: RankProcess, space: &AddressSpace, queues: &mut QueueReaders) {
        match RecordSummary::of(space) {
            Some(summary) => {
                let baseline = self
                    .baseline
                    .get_or_insert_with(|| summary.baseline(process.pid));
                self.moved = baseline.moves != summary.moves();
            }
            None => match queues.progress_counter(process.rank, space) {
                Some(count) => self.moved = *self.first_count.get_or_insert(count) != count,
                None if self.first_traffic.is_none() => self.first_traffic = queues.traffic(space),
                None => self.note_traffic(space, queues),
            },
        }
    }

    /// Traffic can come back to its first value, so any reading that differs counts.
    pub fn note_traffic(&mut self, space: &AddressSpace, queues: &mut QueueReaders) {
        if let (Some(first), false) = (self.first_traffic, self.moved) {
            self.moved = queues.traffic(space).is_some_and(|now| now != first);
        }
    }

    pub fn awaits_traffic(&self) -> bool {
        self.first_traffic.is_some() && !self.moved
    }

    pub fn has_counter(&self) -> bool {
        self.baseline.is_some() || self.first_count.is_some()
    }

    /// For how long the rank has stood still. None if it has moved.
    pub fn standstill(&self, process: RankProcess, summary: &RecordSummary) -> Option<Duration> {
        let standstill = summary.standstill_since(process.pid, self.baseline.as_ref()?)?;
        Some(standstill.duration)
    }

    /// The record, and whether the rank has polled meanwhile.
    pub fn record(
        &self,
        process: RankProcess,
        space: &AddressSpace,
        wanted: &mut SymbolRequests,
    ) -> Option<(RankRecord, bool)> {
        let mut recorded = RankRecord::read(process.rank, space, record::locate(space)?, wanted)?;
        recorded.record.quiet = (self.baseline.as_ref())
            .and_then(|then| recorded.summary.standstill_since(process.pid, then));
        let then = (self.baseline).unwrap_or_else(|| recorded.summary.baseline(process.pid));
        let polled =
            then.polls != recorded.summary.polls() || polls_again(process, space, &recorded, &then);
        widen_empty_polls(&mut recorded);
        Some((recorded, polled))
    }
}

/// On a busy machine, a rank that is ready to poll may have had no turn since `then`.
fn polls_again(
    process: RankProcess,
    space: &AddressSpace,
    recorded: &RankRecord,
    then: &ProgressBaseline,
) -> bool {
    let (pid, start) = (process.pid, Instant::now());
    let is_ready = || {
        let pollers = recorded.calls.iter().filter(|(_, call)| call.polls);
        let mut tasks = pollers.filter_map(|(&tid, _)| Task { pid, tid, state: 0 }.refreshed());
        tasks.any(|task| task.state == b'R')
    };
    while space.live_thread().is_some() && start.elapsed() < SCHEDULING_TIMEOUT && is_ready() {
        let now = RecordSummary::of(space)
            .and_then(|now| Some((now.polls(), now.standstill_since(pid, then)?)));
        match now {
            Some((polls, _)) if polls != then.polls => return true,
            Some((_, quiet)) if quiet.processor_time < MIN_CPU_TIME => {
                std::thread::sleep(SCHEDULING_PAUSE)
            }
            _ => break,
        }
    }
    false
}

/// A loop over several requests may have tested a null one last. It waits for those that are left.
fn widen_empty_polls(recorded: &mut RankRecord) {
    let operations = (0..).zip(&recorded.record.operations);
    let pending = operations.filter(|(_, it)| !matches!(it.kind, OperationKind::Lock { .. }));
    for call in recorded.calls.values_mut() {
        if call.polls && call.operations.is_empty() && !call.has_unknown && !call.has_ready {
            call.operations = pending.clone().map(|(index, _)| index).collect();
            call.any = false;
        }
    }
}
