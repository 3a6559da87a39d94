//! Whom a collective call waits for, going by the messages that the library sends for it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use whyhang_model::{Communicator, CommunicatorId, MpiCall, Rank, RankSet};

use super::awaited::Awaits;
use super::{QueueWaits, unproven};
use crate::waits::Evidence;
use crate::waits::graph::{CollectiveCall, Need, NeedKind, Proof, Sites};

/// The ranks that have the traffic of a collective, by its communicator and then its call.
pub type InCollectives<'a> = BTreeMap<CommunicatorId, BTreeMap<&'a MpiCall, RankSet>>;

impl<'a> QueueWaits<'a, '_> {
    /// Waits are added only for the `readable` ranks.
    pub(super) fn add_collectives(
        &mut self,
        in_collectives: &InCollectives<'a>,
        readable: &RankSet,
    ) {
        let &Evidence { snapshot, job, .. } = self.evidence;
        let waits = &mut *self.waits;
        let stale = &waits.stale.clone();
        let with_traffic = RankSet::union_of(in_collectives.values().flat_map(BTreeMap::values));
        let (mut without_traffic, observed) = (BTreeMap::new(), &job.observed);
        let mut recorded = HashMap::<_, Vec<_>>::default();
        for (index, collective) in waits.collectives.iter().enumerate() {
            recorded.entry(collective.object).or_default().push(index);
        }
        for (&id, by_call) in in_collectives {
            let object = self.ids.in_graph(id);
            let objects = [&object]
                .into_iter()
                .chain(waits.ambiguous.get(&object).into_iter().flatten());
            let recorded =
                Vec::from_iter(objects.filter_map(|id| recorded.get(id)).flatten().copied());
            let members = snapshot
                .communicators
                .get(&id)
                .map(Communicator::members)
                .unwrap_or_default();
            for (&call, ranks) in by_call {
                // One in the same call that has no traffic at the moment is taken to be there too.
                let in_same_call = without_traffic.entry(call).or_insert_with(|| {
                    &job.leading
                        .ranks_where(|position| position.call() == Some(call))
                        - &with_traffic
                });
                let mut present = RankSet::union_of([ranks, &(&*in_same_call & &members)]);
                let unrecorded = &present - &waits.from_records;
                for &index in &recorded {
                    present |= &join(&mut waits.collectives[index], call, &unrecorded);
                }
                let mut calls: BTreeMap<_, _> = by_call
                    .iter()
                    .map(|(&call, ranks)| ((call.clone(), None::<Rank>), ranks.clone()))
                    .collect();
                calls.insert((call.clone(), None), present.clone());
                // Those elsewhere may have finished the call, which a stale rank then holds up.
                let lacking = &members - &(&present - stale);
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
                    calls,
                    sites: Sites::new(),
                });
                for rank in (&(&present & readable) - &waits.waiters.ranks).iter() {
                    waits.waiters.add(rank, unproven(call, false), &[need]);
                }
            }
        }
    }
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
