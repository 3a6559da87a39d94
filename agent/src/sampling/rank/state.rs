//! What a proof needs of a rank: its record, its threads' waits, and the doubts about them.

use whyhang_model::{Gil, Pid, RankState, Snapshot, SnapshotBuilder, Symbols, Wait};
use whyhang_target::process::task::{Stat, Task};

use super::RankSampler;
use crate::mpi::record::{RecordSummary, errors, histories};
use crate::sampling::doubts::TcpTable;
use crate::sampling::{doubts, waits};

impl RankSampler {
    /// For a live rank that might be proven stuck. It must come before the record is read, which
    /// then shows whatever data that has just arrived sets off.
    pub fn note_doubts(&mut self, tcp: &TcpTable) {
        (self.has_new_thread, self.doubts) = Default::default();
        let mut latest = self.history.values().filter_map(|all| all.last());
        let awaits_thread =
            latest.any(|seen| seen.wait != Wait::Nothing || seen.gil() == Some(Gil::Awaited));
        let Some(summary) = self.readable().map(RecordSummary::of) else {
            return;
        };
        let still = (summary.as_ref()).and_then(|it| self.progress.standstill(self.process, it));
        if still.is_none() && !awaits_thread {
            return;
        }
        let (pid, still) = (self.process.pid, still.unwrap_or_default());
        // A listing can miss a thread that another starts as it ends, but the count cannot. That
        // includes a main thread that has exited.
        let count = Stat::read(&format!("/proc/{pid}/stat")).map(|stat| stat.threads as usize);
        let tasks = Task::list(pid, self.process.start_time);
        let seen = tasks
            .iter()
            .filter(|task| task.tid != pid && self.history.contains_key(&task.tid));
        self.has_new_thread = count != Some(1 + seen.count());
        self.doubts = doubts::of(pid, &tasks, summary.as_ref(), still, tcp);
    }

    pub fn read_record(&mut self) {
        let space = self.readable().cloned();
        self.recorded =
            space.and_then(|space| self.progress.record(self.process, &space, &mut self.wanted));
        self.has_complete_record = (self.recorded.as_ref()).is_some_and(|it| it.0.record.complete);
        self.beside_record = Snapshot::default();
        if let Some(((recorded, _), space)) = self.recorded.as_ref().zip(self.space.as_ref()) {
            let (rank, part) = (self.process.rank, &mut self.beside_record);
            histories::add_to(part, rank, recorded, space, &mut self.wanted);
            errors::add_to(part, rank, recorded, space, &mut self.wanted);
        }
        if let Some(space) = self.readable().cloned() {
            let (rank, part) = ((self.process.rank, &space), &mut self.beside_record);
            (self.training).add_logs(part, rank, &mut self.python, &mut self.wanted);
        }
        let record = self.recorded.as_ref().map(|it| &it.0);
        (self.doubts).extend(record.and_then(|it| doubts::of_transfers(self.process.pid, it)));
    }

    pub(super) fn add_state(&mut self, builder: &mut SnapshotBuilder, names: &Symbols) {
        let (mut record, mut calls, mut objects) = Default::default();
        if let Some((mut recorded, polled)) = self.recorded.take() {
            let module = |address| Some(self.space.as_ref()?.place(address)?.binary.id);
            let callbacks = Vec::from_iter(recorded.summary.callbacks().filter_map(module));
            for (tid, call) in &mut recorded.calls {
                let samples = self.history.get(tid).map_or(&[][..], |all| all);
                call.has_unknown |= waits::may_run_callback(samples, &call.call, &callbacks, names);
            }
            (record, calls) = (Some(recorded.record), (recorded.calls, polled));
            objects = recorded.communicators;
            builder.add_counts(self.process.rank, recorded.counts);
        }
        let tids = self.tasks.iter().map(|task| task.tid);
        let unseen = (tids.filter(|tid| !self.history.contains_key(tid)))
            .chain(self.has_new_thread.then_some(Pid(0)));
        let threads = waits::of_threads(&self.history, unseen, self.process.pid, calls, names);
        if record.is_some() || threads.iter().any(|thread| thread.wait != Wait::Nothing) {
            builder.add_state(
                self.process.rank,
                RankState {
                    threads,
                    record,
                    doubts: std::mem::take(&mut self.doubts),
                },
                objects,
            );
        }
    }
}
