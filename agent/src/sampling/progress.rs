//! MPI's own word on whether a rank moves: the recorder's, or else Open MPI's counters.

use std::time::{Duration, Instant};

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{MIN_CPU_TIME, OperationKind, ProgressBaseline};
use whyhang_protocol::RankProcess;
use whyhang_target::process::task::Task;

use crate::mpi::queues::QueueReaders;
use crate::mpi::record;
use crate::mpi::record::{RecordSummary, Recorded};

/// How long a rank whose last call was a poll is given to get a processor.
const TURN_LIMIT: Duration = Duration::from_secs(1);
const TURN_PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Progress {
    pub moved: bool,
    /// From a watcher, or from our own first look.
    pub baseline: Option<ProgressBaseline>,
    first_traffic: Option<u64>,
}

impl Progress {
    pub fn note(&mut self, process: RankProcess, space: &AddressSpace, queues: &mut QueueReaders) {
        match pulse(space) {
            Some(pulse) => {
                let baseline = self
                    .baseline
                    .get_or_insert_with(|| pulse.baseline(process.pid));
                self.moved = baseline.moves != pulse.moves();
            }
            None => {
                let count = queues.traffic(process, space);
                self.moved =
                    count.is_some_and(|count| *self.first_traffic.get_or_insert(count) != count);
            }
        }
    }

    pub fn has_counter(&self) -> bool {
        self.baseline.is_some() || self.first_traffic.is_some()
    }

    /// For how long the rank has stood still, and whether it waits in a call. None if it has moved.
    pub fn standstill(
        &self,
        process: RankProcess,
        space: &AddressSpace,
    ) -> Option<(Duration, bool)> {
        let pulse = pulse(space)?;
        let quiet = pulse.quiet_since(process.pid, self.baseline.as_ref()?)?;
        Some((quiet.duration, pulse.is_waiting()))
    }

    /// The record, and whether the rank has polled meanwhile.
    pub fn record(
        &self,
        process: RankProcess,
        space: &AddressSpace,
        wanted: &mut SymbolRequests,
    ) -> Option<(Recorded, bool)> {
        let mut recorded = Recorded::read(process.rank, space, record::locate(space)?, wanted)?;
        recorded.record.quiet =
            (self.baseline.as_ref()).and_then(|then| recorded.pulse.quiet_since(process.pid, then));
        let then = (self.baseline).unwrap_or_else(|| recorded.pulse.baseline(process.pid));
        let polled =
            then.polls != recorded.pulse.polls() || polls_again(process, space, &recorded, &then);
        widen_empty_polls(&mut recorded);
        Some((recorded, polled))
    }
}

/// On a busy machine, a rank that is ready to poll may have had no turn since `then`.
fn polls_again(
    process: RankProcess,
    space: &AddressSpace,
    recorded: &Recorded,
    then: &ProgressBaseline,
) -> bool {
    let (pid, start) = (process.pid, Instant::now());
    let is_ready = || {
        let pollers = recorded.calls.iter().filter(|(_, call)| call.polls);
        let mut tasks = pollers.filter_map(|(&tid, _)| Task { pid, tid, state: 0 }.refreshed());
        tasks.any(|task| task.state == b'R')
    };
    while space.live_thread().is_some() && start.elapsed() < TURN_LIMIT && is_ready() {
        let now = pulse(space).and_then(|now| Some((now.polls(), now.quiet_since(pid, then)?)));
        match now {
            Some((polls, _)) if polls != then.polls => return true,
            Some((_, quiet)) if quiet.processor_time < MIN_CPU_TIME => {
                std::thread::sleep(TURN_PAUSE)
            }
            _ => break,
        }
    }
    false
}

/// A loop over several requests may have tested a null one last. It waits for those that are left.
fn widen_empty_polls(recorded: &mut Recorded) {
    let operations = (0..).zip(&recorded.record.operations);
    let pending = operations.filter(|(_, it)| !matches!(it.kind, OperationKind::Lock { .. }));
    for call in recorded.calls.values_mut() {
        if call.polls && call.operations.is_empty() && !call.has_unknown && !call.has_ready {
            call.operations = pending.clone().map(|(index, _)| index).collect();
            call.any = false;
        }
    }
}

fn pulse(space: &AddressSpace) -> Option<RecordSummary> {
    RecordSummary::read(&space.memory, record::locate(space)?)
}
