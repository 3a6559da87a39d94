//! Everything that is known about a job, or about some of its ranks.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::check::Check;
use crate::join::{join, keep_greatest, unite};
use crate::{
    Arguments, CallCounts, CodeAddress, Collectives, Communicator, CommunicatorId, Decision,
    Divergence, EarlierFailure, FoldedPeer, Gap, GapKind, Gpus, History, JobExit, Message,
    MpiError, OutsideWait, Pids, Rank, RankSet, RankState, Record, Repetition, Symbols, Thread,
    UnlistedSends,
};

/// Every report is made from one of these. The default is the identity of [`Snapshot::merge`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The size of `MPI_COMM_WORLD`; the least that it can be unless [`Self::knows_size`].
    pub size: u32,
    /// The job is over, so there was nothing to look at.
    pub finished: bool,
    pub exit: Option<JobExit>,
    pub sampling: Sampling,
    /// For how long no rank has made MPI progress, as the recorder tells. Zero if one may have.
    pub standstill: Option<Duration>,
    pub hosts: BTreeMap<String, RankSet>,
    /// The hosts that did not answer, each with the ranks that are known to be there, if any.
    pub silent_hosts: BTreeMap<String, RankSet>,
    pub pids: Pids,
    /// The file that stands for each rank, in a snapshot of cores.
    pub cores: BTreeMap<Rank, String>,
    /// The ranks that are stopped because `whyhang debug` holds them.
    pub held: RankSet,
    /// The ranks that have so many threads like this one.
    #[serde(with = "crate::thread_table")]
    pub threads: BTreeMap<(Thread, u32), RankSet>,
    pub symbols: Symbols,
    pub communicators: BTreeMap<CommunicatorId, Communicator>,
    /// The ranks that have just these messages, in the order of posting or arrival. A rank whose
    /// queues are unknown is in no set. [`SnapshotBuilder`](crate::SnapshotBuilder) fills this and `states`.
    pub messages: BTreeMap<Vec<Message<FoldedPeer>>, RankSet>,
    /// Of the ranks in `messages`, those whose sends are not among them.
    pub unlisted_sends: BTreeMap<UnlistedSends, RankSet>,
    /// The ranks whose threads stand in just these calls, as far as their arguments were read.
    pub arguments: BTreeMap<Vec<Arguments<FoldedPeer>>, RankSet>,
    pub states: BTreeMap<RankState<FoldedPeer>, RankSet>,
    /// The communicators, windows and files that records mention. Their ids are the recorder's.
    pub objects: BTreeMap<CommunicatorId, Communicator>,
    /// A rank has one for each communicator, window or file on which it has made collective calls.
    pub histories: BTreeMap<History, RankSet>,
    pub counts: BTreeMap<CallCounts, RankSet>,
    pub mpi_errors: BTreeMap<MpiError, RankSet>,
    pub earlier_failures: BTreeMap<EarlierFailure, RankSet>,
    pub outside_waits: BTreeMap<OutsideWait, RankSet>,
    pub repetitions: BTreeMap<Repetition, RankSet>,
    pub decisions: BTreeMap<Divergence, Decision>,
    pub collectives: Collectives,
    /// None unless the job ran under `whyhang check`.
    pub check: Option<Check>,
    pub gpus: Gpus,
    pub gaps: BTreeMap<Gap, RankSet>,
    pub cost: Cost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sampling {
    pub samples: u32,
    /// The mean, if they were taken in several rounds.
    pub interval: Duration,
}

impl Sampling {
    /// From the first sample to the last.
    pub fn span(self) -> Duration {
        self.interval.saturating_mul(self.samples.saturating_sub(1))
    }
}

/// What looking cost, on the host where it cost most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// The longest time from asking a rank to stop until its release.
    pub longest_hold: Duration,
    /// Processor time spent on debug information.
    pub debug_info: Duration,
}

impl Snapshot {
    /// The ranks that have the recorder, with what it had noted.
    pub fn records(&self) -> impl Iterator<Item = (&Record<FoldedPeer>, &RankSet)> {
        let states = self.states.iter();
        states.filter_map(|(state, ranks)| Some((state.record.as_ref()?, ranks)))
    }

    /// The code addresses that it mentions outside its threads' frames.
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        (self.records().flat_map(|(record, _)| record.sites()))
            .chain(self.histories.keys().flat_map(History::sites))
            .chain(self.counts.keys().flat_map(CallCounts::sites))
            .chain(self.mpi_errors.keys().flat_map(MpiError::sites))
            .chain(self.earlier_failures.keys().flat_map(EarlierFailure::sites))
            .chain(self.outside_waits.keys().flat_map(OutsideWait::sites))
            .chain(self.repetitions.keys().flat_map(Repetition::sites))
            .chain(self.collectives.sites())
            .chain(self.check.iter().flat_map(Check::sites))
    }

    /// Associative and commutative, so parts may arrive in any order and through any tree.
    pub fn merge(&mut self, other: Self) {
        self.size = self.size.max(other.size);
        self.finished |= other.finished;
        match (&mut self.exit, other.exit) {
            (Some(known), Some(exit)) => known.merge(exit),
            (known, exit) => *known = known.take().or(exit),
        }
        self.sampling = self.sampling.max(other.sampling);
        self.standstill = self.standstill.into_iter().chain(other.standstill).min();
        unite(&mut self.hosts, other.hosts);
        unite(&mut self.silent_hosts, other.silent_hosts);
        self.pids.merge(other.pids);
        keep_greatest(&mut self.cores, other.cores);
        self.held |= &other.held;
        unite(&mut self.threads, other.threads);
        self.symbols.merge(other.symbols);
        join(
            &mut self.communicators,
            other.communicators,
            Communicator::merge,
        );
        join(&mut self.objects, other.objects, Communicator::merge);
        unite(&mut self.states, other.states);
        unite(&mut self.messages, other.messages);
        unite(&mut self.unlisted_sends, other.unlisted_sends);
        unite(&mut self.arguments, other.arguments);
        unite(&mut self.histories, other.histories);
        unite(&mut self.counts, other.counts);
        unite(&mut self.mpi_errors, other.mpi_errors);
        unite(&mut self.earlier_failures, other.earlier_failures);
        unite(&mut self.outside_waits, other.outside_waits);
        unite(&mut self.repetitions, other.repetitions);
        join(&mut self.decisions, other.decisions, Decision::merge);
        self.collectives.merge(other.collectives);
        match (&mut self.check, other.check) {
            (Some(known), Some(check)) => known.merge(check),
            (known, check) => *known = known.take().or(check),
        }
        self.gpus.merge(other.gpus);
        unite(&mut self.gaps, other.gaps);
        self.cost.longest_hold = self.cost.longest_hold.max(other.cost.longest_hold);
        self.cost.debug_info = self.cost.debug_info.max(other.cost.debug_info);
    }

    pub fn add_gap(&mut self, gap: Gap, ranks: &RankSet) {
        if !ranks.is_empty() {
            *self.gaps.entry(gap).or_default() |= ranks;
        }
    }

    /// The ranks of which at least one thread was seen.
    pub fn observed(&self) -> RankSet {
        RankSet::union_of(self.threads.values())
    }

    /// The ranks whose message queues are known.
    pub fn queues_read(&self) -> RankSet {
        RankSet::union_of(self.messages.values())
    }

    pub fn knows_size(&self) -> bool {
        self.gaps.keys().all(|gap| gap.kind != GapKind::Size)
    }

    pub fn with_gap(&self, kind: GapKind) -> RankSet {
        let gaps = self.gaps.iter().filter(|(gap, _)| gap.kind == kind);
        RankSet::union_of(gaps.map(|(_, ranks)| ranks))
    }
}
