//! What was read of each rank besides its messages, and how far that can be relied on.

use std::collections::BTreeMap;

use whyhang_model::gap::{QueueReason, Reason};
use whyhang_model::{
    Arguments, FoldedPeer, GapKind, Motion, MpiCall, Queue, Rank, RankSet, Snapshot, ThreadState,
};

use super::blocking::{self, Request};
use super::communicators::Communicators;
use crate::stacks::job_threads::JobThreads;

/// Each is compared with all of its rank's queues. Of a rank with more threads in MPI, the
/// arguments are only shown.
const MAX_CALLS: usize = 64;

/// A thread's call.
pub struct Call {
    pub arguments: Arguments<FoldedPeer>,
    pub requests: Vec<Request>,
    /// Its thread represents the rank.
    pub leads: bool,
}

/// A value for each of some disjoint sets of ranks.
pub struct ByRank<T> {
    values: Vec<T>,
    /// From 1.
    numbers: Vec<u32>,
}

impl<T> Default for ByRank<T> {
    fn default() -> Self {
        let (values, numbers) = Default::default();
        Self { values, numbers }
    }
}

impl<T> ByRank<T> {
    pub fn insert(&mut self, ranks: &RankSet, value: T) {
        self.values.push(value);
        self.numbers.resize(self.numbers.len().max(ranks.end()), 0);
        (ranks.iter()).for_each(|rank| self.numbers[rank.index()] = self.values.len() as u32);
    }

    pub fn get(&self, rank: Rank) -> Option<&T> {
        let number = *self.numbers.get(rank.index())?;
        self.values.get((number as usize).checked_sub(1)?)
    }
}

#[derive(Default)]
pub struct Sources {
    /// Also, with nothing known of it, the call of a rank whose sends are unlisted.
    pub calls: ByRank<Vec<Call>>,
    /// The ranks that have `calls`. None of them was seen to get past a call.
    pub with_calls: RankSet,
    /// Those of them whose arguments were read.
    pub with_arguments: RankSet,
    /// Those of the threads that represent their ranks.
    pub leading: Vec<(Arguments<FoldedPeer>, RankSet)>,
    /// Their queues lack sends, and may lack receives that have been matched.
    pub unlisted: RankSet,
    pub pending_sends: ByRank<u32>,
    /// Their queues lack some other kind of message, probes aside.
    pub partly_read: RankSet,
    pub without_probes: RankSet,
    /// They run in MPI, and so take in what is sent to them.
    pub in_mpi: RankSet,
    /// What is sent to them is in their queues, unless they have received it.
    pub listening: RankSet,
    pub finalizing: RankSet,
    /// A message of theirs may be on its way for long.
    pub sending: RankSet,
    /// They stayed in one call, in a job in which nobody got past one. So do cores.
    pub still: RankSet,
    pub is_running: bool,
}

impl Sources {
    pub fn new(snapshot: &Snapshot, read: &RankSet, communicators: &Communicators) -> Self {
        if snapshot.arguments.is_empty() && snapshot.unlisted_sends.is_empty() {
            return Self::default();
        }
        let job = JobThreads::new(snapshot);
        let progressing = job.ranks_with(|thread| thread.motion == Motion::Progressing);
        let halted =
            job.ranks_with(|it| !matches!(it.state, ThreadState::Running | ThreadState::Sleeping));
        let in_call = |wanted: &dyn Fn(&MpiCall) -> bool| {
            (job.leading).ranks_where(|position| position.call().is_some_and(wanted))
        };
        let mut sources = Self {
            unlisted: &RankSet::union_of(snapshot.unlisted_sends.values()) & read,
            in_mpi: &job.in_mpi - &halted,
            finalizing: in_call(&|call| call.name() == "MPI_Finalize"),
            still: match snapshot.cores.is_empty() {
                true if progressing.is_empty() => job.ranks_with(|it| it.motion == Motion::Waiting),
                true => RankSet::default(),
                false => job.observed.clone(),
            },
            is_running: !progressing.is_empty(),
            ..Self::default()
        };
        for (gap, ranks) in &snapshot.gaps {
            match (gap.kind, &gap.reason) {
                (_, Reason::Queues(QueueReason::ProbeNotRecorded)) => {
                    sources.without_probes |= ranks
                }
                (GapKind::Queues, _) => sources.partly_read |= ranks,
                _ => {}
            }
        }
        sources.listening = &(&sources.in_mpi & read) - &sources.partly_read;

        let may_send = |call: &MpiCall| {
            let mut requests = blocking::requests_of(call).iter();
            *call == MpiCall::UNNAMED
                || blocking::completes_requests(call)
                || requests.any(|it| it.0 == Queue::Send)
        };
        sources.sending = &RankSet::from(0..snapshot.size) - &sources.in_mpi;
        sources.sending |= &in_call(&may_send);
        for (sends, ranks) in &snapshot.unlisted_sends {
            let Some(count) = sends.pending else { continue };
            sources.pending_sends.insert(ranks, count);
            if count > 0 {
                sources.sending |= ranks;
            }
        }
        sources.add_calls(snapshot, &job, &progressing, communicators);
        sources
    }

    fn add_calls(
        &mut self,
        snapshot: &Snapshot,
        job: &JobThreads,
        progressing: &RankSet,
        communicators: &Communicators,
    ) {
        let mut leading = BTreeMap::<_, RankSet>::new();
        for (position, ranks) in &job.leading.0 {
            if let Some(call) = position.call() {
                *leading.entry(call).or_default() |= &(ranks - progressing);
            }
        }
        let call = |arguments: Arguments<FoldedPeer>, leads| Call {
            requests: Request::all_of(&arguments, communicators),
            arguments,
            leads,
        };
        for (all, ranks) in (snapshot.arguments.iter()).filter(|it| it.0.len() <= MAX_CALLS) {
            let mut rest = ranks - progressing;
            self.with_arguments |= &rest;
            let mut add = |ranks: &RankSet, leader| {
                let calls = all.iter().enumerate();
                let calls = calls.map(|(at, it)| call(it.clone(), Some(at) == leader));
                if !ranks.is_empty() {
                    self.calls.insert(ranks, calls.collect());
                }
            };
            // The main thread is the last, and leads if it is in MPI.
            for (at, arguments) in all.iter().enumerate().rev() {
                if let Some(callers) = leading.get(&arguments.call) {
                    let led = &rest & callers;
                    add(&led, Some(at));
                    rest = &rest - &led;
                    self.leading.push((arguments.clone(), led));
                }
            }
            add(&rest, None);
        }
        self.with_calls = self.with_arguments.clone();
        let bare = &self.unlisted - &self.with_arguments;
        for (&name, ranks) in &leading {
            let arguments = Arguments::new(name.clone(), true).map_peers(FoldedPeer::Fixed);
            let ranks = ranks & &bare;
            self.calls.insert(&ranks, vec![call(arguments, true)]);
            self.with_calls |= &ranks;
        }
    }

    pub fn calls_of(&self, rank: Rank) -> &[Call] {
        self.calls.get(rank).map_or(&[], |calls| calls)
    }
}
