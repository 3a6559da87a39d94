//! What the queues and the arguments of all ranks say when they are put together.

mod agreement;
mod arrivals;
mod assembly;
pub mod blocking;
pub mod calls;
pub mod collectives;
pub mod communicators;
mod entries;
pub mod fold;
pub mod names;
mod near_miss;
mod pairing;
mod sources;
mod uncertain;
pub mod words;

use std::collections::BTreeMap;

pub use entries::{Basis, Entries, MatchState, QueueEntry};
pub use near_miss::{Difference, NearMiss};
pub use pairing::Envelope;
use whyhang_model::gap::{QueueReason, Reason};
use whyhang_model::{CommunicatorId, Gap, GapKind, RankSet, Snapshot};

use self::arrivals::Arrivals;
use self::assembly::Assembly;
use self::collectives::Collectives;
use self::communicators::Communicators;
use self::names::ObjectNames;
use self::sources::Sources;

pub struct Messages<'a> {
    /// The ranks whose queues are known.
    pub read: RankSet,
    /// Their entries say which of them their blocking calls wait for. Of those that are not `read`,
    /// nothing else is known.
    pub resolved: RankSet,
    /// Their arguments and their queues contradict each other, so neither is used.
    pub disagreeing: RankSet,
    /// Their queues are `read`, and they may have pending requests that are not among their entries.
    pub with_unknown_requests: RankSet,
    /// Their blocking calls wait for a request of which something is unknown.
    pub with_vague_requests: RankSet,
    pub entries: Entries<'a>,
    pub collectives: Collectives,
    pub unmatched: Vec<Envelope>,
    pub communicators: Communicators<'a>,
    pub names: ObjectNames,
    /// The snapshot's, with those that putting the ranks together has opened or closed.
    pub gaps: BTreeMap<Gap, RankSet>,
    /// Each with the indexes of its receive and its offer.
    near_misses: Vec<(Difference, [usize; 2])>,
}

impl<'a> Messages<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (listed, communicators) = (snapshot.queues_read(), Communicators::new(snapshot));
        let sources = Sources::new(snapshot, &listed, &communicators);
        let without_queues = &sources.with_arguments - &listed;
        let lists = snapshot.messages.iter();
        let without_sizes = lists.filter(|(list, _)| list.iter().any(assembly::is_unsized));
        let senders = [&sources.unlisted, &without_queues].into_iter();
        let senders = RankSet::union_of(senders.chain(without_sizes.map(|(_, ranks)| ranks)));
        let mut arrivals = Arrivals::new(snapshot, &senders);
        let disagreeing = agreement::disagreeing(snapshot, &sources, &arrivals, &communicators);
        arrivals.drop_receivers(&disagreeing);
        let (read, resolved) = (&listed - &disagreeing, &sources.with_calls - &disagreeing);
        let mut all = Assembly {
            snapshot,
            sources: &sources,
            arrivals: &arrivals,
            communicators: &communicators,
            read: &read,
            resolved: &resolved,
        }
        .run();

        let mut unknown = RankSet::union_of([&all.unknown_sends, &all.uncounted_sends]);
        pairing::pair(&mut all.entries);
        uncertain::mark_vague_pairs(&mut all.entries, &communicators);
        uncertain::mark_idle_receives(&mut all.entries, &(&read - &sources.in_mpi), &unknown);

        let mut gaps = snapshot.gaps.clone();
        let known_probes = &resolved - &all.unknown_probes;
        gaps.retain(|gap, ranks| {
            match gap.reason {
                Reason::Queues(QueueReason::ProbeNotRecorded) => {
                    *ranks = &(&*ranks - &known_probes) - &disagreeing
                }
                Reason::Queues(QueueReason::UnlistedRequests) => unknown |= ranks,
                _ => {}
            }
            !ranks.is_empty()
        });
        let partly_read = gaps.iter().filter(|(gap, _)| gap.kind == GapKind::Queues);
        let partly_read = partly_read.map(|(_, ranks)| ranks);
        let partly_read = RankSet::union_of(partly_read.chain([&without_queues, &disagreeing]));
        for (reason, ranks) in [
            (QueueReason::UnknownSends, &all.unknown_sends),
            (QueueReason::UncountedSends, &all.uncounted_sends),
            (QueueReason::ArgumentsDisagree, &disagreeing),
        ] {
            if !ranks.is_empty() {
                *gaps.entry(Gap::new(GapKind::Queues, reason)).or_default() |= ranks;
            }
        }

        let unmatched = near_miss::unmatched(&all.entries, &partly_read);
        Self {
            near_misses: near_miss::find(&all.entries, &unmatched),
            unmatched: Vec::from_iter(unmatched.into_iter().map(|(_, envelope)| envelope)),
            names: ObjectNames::new(snapshot, &communicators.all),
            collectives: collectives::find(&sources, &resolved, &communicators),
            with_unknown_requests: unknown,
            with_vague_requests: all.vague,
            entries: all.entries,
            read,
            resolved,
            disagreeing,
            communicators,
            gaps,
        }
    }

    /// The entries of the ranks whose queues are known, as far as they can be stated.
    pub fn queued(&self) -> impl Iterator<Item = QueueEntry<'_>> {
        self.entries.iter().filter(|entry| {
            entry.basis == Basis::Queue || (!entry.is_vague() && self.read.contains(entry.rank))
        })
    }

    pub fn near_misses(&self) -> impl Iterator<Item = NearMiss<'_>> {
        self.near_misses.iter().map(|&(difference, indexes)| {
            let [receive, offer] = indexes.map(|at| self.entries.get(at));
            NearMiss {
                difference,
                receive,
                offer,
            }
        })
    }

    pub fn name(&self, id: CommunicatorId) -> &str {
        self.names.name(id)
    }
}
