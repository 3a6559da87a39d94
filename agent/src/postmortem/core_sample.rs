//! From some cores to their part of a snapshot, through the same code as for live ranks.

use std::sync::Arc;
use std::time::Duration;

use nix::libc::SIGABRT;
use nix::unistd::geteuid;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::address_space::cores::memory::CoreMemory;
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::unwind::StackEnd;
use whyhang_model::gap::PostmortemReason;
use whyhang_model::{
    Failure, FailureCause, Gap, GapKind, Pid, Rank, RankSet, RankState, Record, Snapshot,
    SnapshotBuilder, ThreadState,
};
use whyhang_protocol::RankProcess;
use whyhang_target::core_file::CoreFile;
use whyhang_target::core_file::notes::ThreadNote;
use whyhang_target::process::capture::Capture;
use whyhang_target::timeout;

use super::ending::ProcessEnd;
use super::{Options, SearchPaths};
use crate::mpi::record;
use crate::mpi::record::RecordSummary;
use crate::sampling;
use crate::sampling::{DecisionRequest, RankSampler, StackDefect};
use whyhang_queues::QueueReaders;

/// Unwinding may wait for several files, each up to its own limit.
pub const UNWIND_TIMEOUT: Duration = Duration::from_secs(120);

pub struct CoreSample {
    pub rank: Rank,
    pub memory: Arc<CoreMemory>,
    pub ending: ProcessEnd,
    lacks_record: bool,
}

/// The queues of a rank whose number is a guess would pair with the wrong peers.
pub fn read(
    cores: Vec<(Rank, CoreFile)>,
    with_queues: bool,
    options: &Options,
    catalog: &Arc<Catalog>,
) -> (Snapshot, Vec<CoreSample>) {
    let mut owners = cores.iter().map(|(_, core)| core.owner());
    let reader = geteuid().as_raw();
    let owner = owners.find(|&owner| owner != reader).unwrap_or(reader);
    let ranks = Vec::from_iter(cores.iter().map(|(rank, _)| *rank));
    let (search, catalog) = (options.search.clone(), Arc::clone(catalog));
    let sample_core = move |(rank, core)| sample_core(rank, core, &search, &catalog, None);
    let taken = timeout::try_map(cores, UNWIND_TIMEOUT, sample_core);
    let failures = Vec::from_iter(taken.iter().map(|result| result.as_ref().err().cloned()));
    let (samplers, samples): (Vec<_>, Vec<_>) = taken.into_iter().flatten().unzip();

    let queues = with_queues.then(|| QueueReaders::new(options.queue_library.clone()));
    let parts = std::cell::RefCell::new(Snapshot::default());
    let add = |part| parts.borrow_mut().merge(part);
    sampling::send_snapshot(samplers, Snapshot::default(), queues, Some(owner), add);
    let mut part = parts.into_inner();

    // A core does not change, however late it is read.
    part.gaps.remove(&StackDefect::ReadLate.gap());
    for sample in &samples {
        sample.add_failure(&mut part);
        sample.add_gaps(&mut part);
    }
    let late = Gap::new(GapKind::Unobserved, PostmortemReason::TimedOut);
    for (rank, failure) in ranks.into_iter().zip(failures) {
        if let Some(why) = failure {
            part.add_gap(why.gap(GapKind::OwnFault, || late.clone()), &rank.into());
        }
    }
    (part, samples)
}

pub fn sample_core(
    rank: Rank,
    core: CoreFile,
    search: &SearchPaths,
    catalog: &Arc<Catalog>,
    request: Option<Arc<DecisionRequest>>,
) -> (RankSampler, CoreSample) {
    let memory = Arc::new(CoreMemory::new(core, search, catalog));
    let (space, notes) = (AddressSpace::of_core(&memory), &memory.core.notes);
    let capture =
        |thread: &ThreadNote| Capture::of_dumped(thread.tid, &thread.dumped, &space.memory);
    let mut captures = Vec::from_iter(notes.threads.iter().map(capture));
    captures.retain(|_| notes.has_stacks());
    let (ending, mut leader) = (ProcessEnd::of(notes, &space), notes.pid());
    // The thread that crashed represents its rank, as the main one does otherwise.
    if let (ProcessEnd::Crashed(_, registers), Some(first)) = (&ending, captures.first_mut()) {
        (first.registers, first.state, first.call) = (*registers, ThreadState::Running, None);
        leader = Some(first.tid);
    }
    let process = RankProcess {
        rank,
        pid: leader.unwrap_or(Pid(0)),
        start_time: 0,
    };
    let has_recorder = space
        .maps
        .code()
        .any(|(_, file)| whyhang_debuginfo::binary::role::is_recorder_file(file));
    let summary = record::locate(&space).and_then(|at| RecordSummary::read(&space.memory, at));
    let mut sampler = RankSampler::new(process, None, catalog).answering(request);
    sampler.sample_once(space, &captures);
    sampler.read_record();
    let sample = CoreSample {
        rank,
        lacks_record: has_recorder && summary.is_none(),
        memory,
        ending,
    };
    (sampler, sample)
}

impl CoreSample {
    /// Failures travel in records, so a rank without the recorder gets one that says no more.
    fn add_failure(&self, part: &mut Snapshot) {
        let own = RankSet::from(self.rank);
        let known = part
            .states
            .iter()
            .find(|(_, ranks)| ranks.contains(self.rank));
        let known = known.map(|(state, _)| state.clone());
        let recorded = known
            .as_ref()
            .and_then(|state| state.record.as_ref()?.failure);
        let failure = match (&self.ending, recorded) {
            (&ProcessEnd::Crashed(cause, _), None) => Some(Failure {
                // A core does not say when. An abort may follow from another rank's fault.
                time: match cause {
                    FailureCause::Signal {
                        number: SIGABRT, ..
                    } => Duration::MAX,
                    _ => Duration::MAX - Duration::from_nanos(1),
                },
                cause,
            }),
            // The recorder does not ask who sent a signal.
            (
                ProcessEnd::FromOutside(_),
                Some(Failure {
                    cause: FailureCause::Signal { .. },
                    ..
                }),
            ) => None,
            _ => return,
        };
        if let Some(ranks) = known.as_ref().and_then(|state| part.states.get_mut(state)) {
            *ranks = &*ranks - &own;
        }
        part.states.retain(|_, ranks| !ranks.is_empty());
        match known.filter(|state| state.record.is_some()) {
            Some(mut state) => {
                state
                    .record
                    .iter_mut()
                    .for_each(|record| record.failure = failure);
                *part.states.entry(state).or_default() |= &own;
            }
            None => {
                let record = Some(Record {
                    failure,
                    ..Record::default()
                });
                let (threads, mut new) = (Vec::new(), SnapshotBuilder::default());
                new.add_state(
                    self.rank,
                    RankState {
                        threads,
                        record,
                        doubts: Default::default(),
                    },
                    Default::default(),
                );
                part.merge(new.fold());
            }
        }
    }

    fn add_gaps(&self, part: &mut Snapshot) {
        let own = RankSet::from(self.rank);
        let threads = part
            .threads
            .iter()
            .filter(|(_, ranks)| ranks.contains(self.rank));
        let frames = Vec::from_iter(threads.flat_map(|((thread, _), _)| &thread.frames));
        let mut flawed = self.memory.flawed_binaries();
        flawed.retain(|&module, _| frames.iter().any(|frame| frame.address.module == module));
        let gaps = Vec::from_iter(
            self.memory
                .core
                .gap()
                .into_iter()
                .chain(flawed.into_values()),
        );
        // These explain a short stack better than the program or its compiler does.
        for end in [StackEnd::Corrupt, StackEnd::NoRules] {
            if let Some(ranks) = part.gaps.get_mut(&StackDefect::CutShort(end).gap())
                && !gaps.is_empty()
            {
                *ranks = &*ranks - &own;
            }
        }
        part.gaps.retain(|_, ranks| !ranks.is_empty());
        let unrecorded =
            (self.lacks_record).then(|| Gap::new(GapKind::Queues, PostmortemReason::NoRecord));
        for gap in gaps.into_iter().chain(unrecorded) {
            part.add_gap(gap, &own);
        }
    }
}
