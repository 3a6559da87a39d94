//! Adding a rank's stacks, queues and gaps to a snapshot.

use std::collections::BTreeMap;
use std::time::Duration;

use whyhang_model::gap::{Reason, SamplingReason};
use whyhang_model::{
    FrameRole, Gap, GapKind, RankSet, Snapshot, SnapshotBuilder, Symbols, ThreadState,
};

use super::RankSampler;
use crate::sampling::progress::motion::{self, ProgressEvidence};
use crate::sampling::thread::StackDefect;
use whyhang_queues::QueueReaders;

impl RankSampler {
    /// Has the vendor's library loaded, and its types found, for a later [`Self::add_queues`].
    pub fn prepare_queue_library(&self, readers: &mut QueueReaders) {
        if let Some(space) = self.readable() {
            let _ = readers.read_uncalibrated(self.process.rank, space);
        }
    }

    pub fn add_queues(&self, readers: &mut QueueReaders, builder: &mut SnapshotBuilder) {
        let rank = self.process.rank;
        let Some(space) = self.readable() else {
            return;
        };
        // A recorded job need not wait for a calibration.
        let queues = match self.has_complete_record && !self.is_traced_by_us {
            true => readers.read_uncalibrated(rank, space),
            false => readers.read(rank, space),
        };
        if !self.has_complete_record && self.failure.is_none() {
            let threads = self
                .listed_threads()
                .into_iter()
                .chain(self.history.keys().copied());
            let (threads, known) = (threads.collect(), queues.as_ref().ok());
            let calls = (self.arguments).arguments(rank, self.process.pid, &threads, known);
            builder.add_arguments(rank, calls);
        }
        match queues {
            Ok(queues) => queues.add_to(builder, rank, &self.calls),
            Err(gap) => builder.part.add_gap(gap, &rank.into()),
        }
    }

    pub fn decisions(&self) -> Snapshot {
        let mut part = Snapshot::default();
        if let Some((request, reader)) = self.readable().and(self.decisions.as_ref()) {
            reader.add_to(request, &mut part, self.process.rank);
        }
        part
    }

    pub fn add_stacks(&mut self, names: &Symbols, builder: &mut SnapshotBuilder) {
        let (part, ranks) = (&mut builder.part, RankSet::from(self.process.rank));
        let quiet = (self.recorded.as_ref()).and_then(|(it, _)| it.record.quiet);
        let own = (quiet.map(|quiet| quiet.duration)).or(self.training.standstill);
        let own = own.unwrap_or(Duration::ZERO);
        if !self.has_exited() {
            part.standstill = Some(part.standstill.map_or(own, |others| others.min(own)));
        }
        let permanent = self.has_exited() || self.history.is_empty();
        if let Some(gap) = (self.failure.clone()).filter(|gap| gap.kind == GapKind::OwnFault) {
            part.add_gap(gap, &ranks);
        }
        if let Some(mut gap) = self.failure.clone().filter(|_| permanent) {
            if let Reason::Process(reason) = &gap.reason
                && !self.history.is_empty()
            {
                gap.reason = SamplingReason::SinceStackWasTaken(reason.clone()).into();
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
        let evidence = ProgressEvidence {
            moved: self.progress.moved || self.training.has_moved,
            called: self.mpi_data.shows_call,
            has_timer: self.has_timer,
        };
        self.calls.clear();
        let mut counts = BTreeMap::<_, u32>::new();
        for (thread, defect) in motion::summarise(&self.history, self.process.pid, evidence, names)
        {
            let is_stuck = matches!(thread.state, ThreadState::Uninterruptible { .. });
            let stuck = is_stuck.then(|| unstoppable(&thread.state));
            for gap in defect.map(StackDefect::gap).into_iter().chain(stuck) {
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
            part.merge(std::mem::take(&mut self.beside_record));
            self.earlier_failures.add_to(part, self.process.rank);
            self.outside_waits.add_to(part, self.process.rank);
            self.repetitions.add_to(part, self.process.rank);
            self.add_state(builder, names);
        }
    }
}

fn unstoppable(state: &ThreadState) -> Gap {
    match state.clone() {
        ThreadState::Uninterruptible { kernel_function } => Gap::new(
            GapKind::Held,
            SamplingReason::UninterruptibleThread { kernel_function },
        ),
        _ => Gap::new(GapKind::PartialStack, SamplingReason::ThreadDidNotStop),
    }
}
