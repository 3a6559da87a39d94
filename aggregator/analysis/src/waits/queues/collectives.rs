//! Whom a collective call waits for, going by the messages that the library sends for it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use whyhang_model::{Communicator, CommunicatorId, MpiCall, OperationKind, Rank, RankSet};

use super::awaited::Awaits;
use super::{QueueWaits, unproven};
use crate::waits::Evidence;
use crate::waits::graph::{CollectiveCall, Need, NeedKind, Proof, Sites};

/// The ranks that have the traffic of a collective, by its communicator and then its call.
pub type InCollectives<'a> = BTreeMap<CommunicatorId, BTreeMap<&'a MpiCall, RankSet>>;

/// Who is in which collective call, in the whole job.
struct Callers<'a> {
    with_traffic: RankSet,
    /// By call, as far as it was needed.
    without_traffic: BTreeMap<&'a MpiCall, RankSet>,
    recorded: InCollectives<'a>,
    all_recorded: RankSet,
    /// The graph's collectives that records gave, by their object.
    recorded_collectives: HashMap<CommunicatorId, Vec<usize>>,
}

impl<'a> Callers<'a> {
    fn new(source: &QueueWaits<'a, '_>, in_collectives: &InCollectives<'a>) -> Self {
        let all = |callers: &InCollectives| {
            RankSet::union_of(callers.values().flat_map(BTreeMap::values))
        };
        let recorded = recorded_callers(source.evidence, &source.waits.from_records);
        let mut recorded_collectives = HashMap::<_, Vec<_>>::default();
        for (index, collective) in source.waits.collectives.iter().enumerate() {
            recorded_collectives
                .entry(collective.object)
                .or_default()
                .push(index);
        }
        Self {
            with_traffic: all(in_collectives),
            without_traffic: BTreeMap::new(),
            all_recorded: all(&recorded),
            recorded,
            recorded_collectives,
        }
    }
}

impl<'a> QueueWaits<'a, '_> {
    /// The members of one communicator that are in each call on it, by any evidence.
    fn calls_on(
        &mut self,
        (id, members): (CommunicatorId, &RankSet),
        by_call: &BTreeMap<&'a MpiCall, RankSet>,
        callers: &mut Callers<'a>,
    ) -> BTreeMap<(MpiCall, Option<Rank>), RankSet> {
        let (waits, object) = (&mut *self.waits, self.ids.in_graph(id));
        let aliases = waits.ambiguous.get(&object).into_iter().flatten();
        let recorded = ([&object].into_iter().chain(aliases))
            .filter_map(|id| callers.recorded_collectives.get(id));
        let recorded = Vec::from_iter(recorded.flatten().copied());
        // The library may run a call on a communicator of its own, which no record names.
        let is_recorded = self.ids.is_recorded(id);
        let here = (callers.recorded.get(&object).filter(|_| is_recorded))
            .into_iter()
            .flatten();
        let elsewhere = match is_recorded {
            true => &callers.all_recorded - &RankSet::union_of(here.clone().map(|it| it.1)),
            false => RankSet::default(),
        };
        let mut calls = BTreeMap::new();
        for (&call, ranks) in by_call {
            // One in the same call that has no traffic at the moment is taken to be there too.
            let in_same_call = callers.without_traffic.entry(call).or_insert_with(|| {
                let leading = &self.evidence.job.leading;
                &leading.ranks_where(|position| position.call() == Some(call))
                    - &callers.with_traffic
            });
            let mut present =
                RankSet::union_of([ranks, &(&(&*in_same_call & members) - &elsewhere)]);
            let unrecorded = &present - &waits.from_records;
            for &index in &recorded {
                present |= &join(&mut waits.collectives[index], call, &unrecorded);
            }
            calls.insert((call.clone(), None), present);
        }
        for (&call, ranks) in here {
            let unlisted = ranks - &RankSet::union_of(calls.values());
            if !unlisted.is_empty() && !matches!(Awaits::of(call), Awaits::All) {
                *calls.entry((call.clone(), None)).or_default() |= &unlisted;
            }
        }
        calls
    }

    /// Waits are added only for the `readable` ranks.
    pub(super) fn add_collectives(
        &mut self,
        in_collectives: &InCollectives<'a>,
        readable: &RankSet,
    ) {
        let &Evidence { snapshot, job, .. } = self.evidence;
        let (stale, observed) = (&self.waits.stale.clone(), &job.observed);
        let mut callers = Callers::new(self, in_collectives);
        for (&id, by_call) in in_collectives {
            let communicator = snapshot.communicators.get(&id);
            let members = communicator.map(Communicator::members).unwrap_or_default();
            let calls = self.calls_on((id, &members), by_call, &mut callers);
            let (waits, object) = (&mut *self.waits, self.ids.in_graph(id));
            for &call in by_call.keys() {
                let present = &calls[&(call.clone(), None)];
                // Those elsewhere may have finished the call, which a stale rank then holds up.
                let lacking = &members - &(present - stale);
                if lacking.is_empty() {
                    continue;
                }
                // A rank that was seen elsewhere holds the call up, wherever the unread ones are.
                let seen = Some(&lacking & observed).filter(|seen| !seen.is_empty());
                let lacking = seen.unwrap_or(lacking);
                let absent = &lacking - &RankSet::union_of(calls.values());
                let need = Need {
                    kind: NeedKind::Collective {
                        collective: waits.collectives.len(),
                    },
                    object,
                    on: waits.group(lacking),
                    proof: Proof::None,
                    site: None,
                };
                waits.collectives.push(CollectiveCall {
                    object,
                    number: None,
                    absent,
                    calls: calls.clone(),
                    sites: Sites::new(),
                });
                for rank in (&(present & readable) - &waits.waiters.ranks).iter() {
                    waits.waiters.add(rank, unproven(call, false), &[need]);
                }
            }
        }
    }
}

/// The ranks whose records say that they wait in a collective, by its object and then their call.
fn recorded_callers<'a>(evidence: &Evidence<'a, '_>, usable: &RankSet) -> InCollectives<'a> {
    let mut callers = InCollectives::new();
    for (class, record) in evidence.states.recorded() {
        for call in class.state.calls() {
            let awaited = record.awaited_by(call);
            for operation in
                awaited.filter(|it| matches!(it.kind, OperationKind::Collective { .. }))
            {
                let by_call = callers.entry(operation.object).or_default();
                *by_call.entry(&call.call).or_default() |= &(class.ranks & usable);
            }
        }
    }
    callers
}

/// Ranks without records that are in `call` may be in the collective that others have recorded, so
/// they do not count as absent from it. Returns the ranks that a wait or a test may share it with.
fn join(recorded: &mut CollectiveCall, call: &MpiCall, unrecorded: &RankSet) -> RankSet {
    let mut same = (recorded.calls.iter_mut()).filter(|((own, _), _)| own == call);
    let joining = unrecorded & &recorded.absent;
    match (same.next(), same.next()) {
        (Some((_, callers)), None) => *callers |= &joining,
        // Queues do not show which of the roots they have given.
        (Some(_), Some(_)) => {}
        // Nor do they show which nonblocking collective a request belongs to.
        (None, _) if matches!(Awaits::of(call), Awaits::All) => {
            recorded.absent = &recorded.absent - &joining;
            return RankSet::union_of(recorded.calls.values());
        }
        (None, _) => return RankSet::default(),
    }
    recorded.absent = &recorded.absent - &joining;
    RankSet::default()
}
