//! Whom a collective call waits for, going by its arguments, or else by the messages that the
//! library sends for it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use whyhang_model::{
    Communicator, CommunicatorId, MpiCall, OperationKind, Peer, Purpose, Queue, Rank, RankSet,
};

use super::awaited::Awaits;
use super::{QueueWaits, roots, unproven};
use crate::messages::communicators::OTHER;
use crate::waits::Evidence;
use crate::waits::calls::{CollectiveKind, is_of_subgroup};
use crate::waits::graph::{CollectiveCall, Need, NeedKind, Proof, Sites};

/// With more roots than this, each is taken to wait for all members. Where every rank names itself,
/// the others of each would cost the square of their number.
const MAX_SIDES: usize = 4;

/// The ranks that are known to be in a collective, by its communicator and then its call.
pub type InCollectives<'a> = BTreeMap<CommunicatorId, BTreeMap<&'a MpiCall, RankSet>>;

type Sides = BTreeMap<(MpiCall, Option<Rank>), RankSet>;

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
    pub(super) fn collectives_by_arguments(&self, readable: &RankSet) -> InCollectives<'a> {
        let &Evidence { job, messages, .. } = self.evidence;
        let names = BTreeSet::from_iter(job.leading.0.keys().filter_map(|at| at.call()));
        let mut found = InCollectives::new();
        for (&id, by_call) in &messages.collectives {
            // Where the rank has queues, its traffic says more.
            let usable = match id {
                OTHER => &(readable - &messages.read),
                _ => readable,
            };
            for (call, callers) in by_call {
                let ranks = &callers.all & usable;
                if let Some(&call) = names.get(call).filter(|_| !ranks.is_empty()) {
                    found.entry(id).or_default().insert(call, ranks);
                }
            }
        }
        found
    }

    /// Those of `present` whose roots are known, if the roots differ.
    fn roots(
        &self,
        (id, members): (CommunicatorId, &RankSet),
        (call, present): (&MpiCall, &RankSet),
    ) -> BTreeMap<Rank, RankSet> {
        let messages = self.evidence.messages;
        let callers = (messages.collectives.get(&id)).and_then(|calls| calls.get(call));
        let Some(callers) = callers.filter(|it| it.by_root.len() > 1) else {
            return BTreeMap::new();
        };
        let by_root = (callers.by_root.iter())
            .map(|(&root, ranks)| (root, &(ranks & present) - &self.waits.stale));
        let by_root = by_root.filter(|(_, ranks)| !ranks.is_empty());
        roots::sides(by_root.collect(), !members.is_subset(present))
    }

    /// The members of one communicator that are in each call on it, by any evidence.
    fn calls_on(
        &mut self,
        (id, members): (CommunicatorId, &RankSet),
        by_call: &BTreeMap<&'a MpiCall, RankSet>,
        callers: &mut Callers<'a>,
    ) -> Sides {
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
        let (messages, stale) = (self.evidence.messages, &self.waits.stale.clone());
        let mut callers = Callers::new(self, in_collectives);
        for (&id, by_call) in in_collectives.iter().filter(|it| *it.0 != OTHER) {
            let communicator = messages.communicators.all.get(&id);
            let members = communicator.map(Communicator::members).unwrap_or_default();
            let calls = self.calls_on((id, &members), by_call, &mut callers);
            let (of_subgroups, calls): (Sides, Sides) =
                (calls.into_iter()).partition(|((call, _), _)| is_of_subgroup(call));
            let inside = RankSet::union_of(calls.values());
            for (&call, callers) in by_call {
                if let Some(present) = of_subgroups.get(&(call.clone(), None)) {
                    self.add_collective_of_subgroup((id, call), callers, present);
                    continue;
                }
                let present = &calls[&(call.clone(), None)];
                let (roots, mut calls) =
                    (self.roots((id, &members), (call, present)), calls.clone());
                // Those elsewhere may have finished the call, which a stale rank then holds up.
                let elsewhere = &members - &(present - stale);
                let rooted = RankSet::union_of(roots.values());
                let sides = match roots.len() {
                    0 => vec![(present.clone(), elsewhere)],
                    1..=MAX_SIDES => Vec::from_iter(roots.values().map(|ranks| {
                        (
                            ranks.clone(),
                            RankSet::union_of([&elsewhere, &(&rooted - ranks)]),
                        )
                    })),
                    _ => vec![(rooted.clone(), RankSet::union_of([&elsewhere, &rooted]))],
                };
                if !roots.is_empty() {
                    calls.remove(&(call.clone(), None));
                    let roots = roots.into_iter();
                    calls.extend(roots.map(|(root, ranks)| ((call.clone(), Some(root)), ranks)));
                }
                let sides = sides.into_iter();
                let sides = sides.map(|(ranks, lacking)| (&ranks & readable, lacking));
                self.add_collective((id, call), calls, &inside, sides);
            }
        }
        if let Some(by_call) = in_collectives.get(&OTHER) {
            self.add_collective_of_unknown_members(by_call);
        }
    }

    /// `sides` are the ranks that wait alike, each with the members that they lack. `inside` are the
    /// members that are in any collective on the communicator.
    fn add_collective(
        &mut self,
        (id, call): (CommunicatorId, &'a MpiCall),
        calls: Sides,
        inside: &RankSet,
        sides: impl Iterator<Item = (RankSet, RankSet)>,
    ) {
        let (waits, object) = (&mut *self.waits, self.ids.in_graph(id));
        let mut awaited = RankSet::default();
        for (ranks, lacking) in sides.filter(|(_, lacking)| !lacking.is_empty()) {
            // A rank that was seen elsewhere holds the call up, wherever the unread ones are.
            let seen = Some(&lacking & &self.evidence.job.observed).filter(|it| !it.is_empty());
            let lacking = seen.unwrap_or(lacking);
            awaited |= &lacking;
            let need = Need {
                kind: NeedKind::Collective {
                    collective: waits.collectives.len(),
                },
                object,
                on: waits.group(lacking),
                proof: Proof::None,
                site: None,
                is_vague: false,
            };
            for rank in (&ranks - &waits.waiters.ranks).iter() {
                waits.waiters.add(rank, unproven(call, false), &[need]);
            }
        }
        if !awaited.is_empty() {
            waits.collectives.push(CollectiveCall {
                object,
                number: None,
                absent: &awaited - inside,
                calls,
                sites: Sites::new(),
            });
        }
    }

    /// Its members are not known, but for those from which `callers` await a message.
    fn add_collective_of_subgroup(
        &mut self,
        (id, call): (CommunicatorId, &'a MpiCall),
        callers: &RankSet,
        present: &RankSet,
    ) {
        let entries = &self.evidence.messages.entries;
        let traffic = callers.iter().flat_map(|rank| entries.of(rank));
        let awaited = traffic.filter_map(|entry| {
            let message = entry.message;
            match (message.queue, message.purpose, entry.peer()) {
                (Queue::Receive, Purpose::Collective, Peer::Rank(peer)) => {
                    (message.communicator == id).then_some(peer)
                }
                _ => None,
            }
        });
        let lacking = &RankSet::from_iter(awaited) - present;
        let calls = Sides::from([((call.clone(), None), callers.clone())]);
        let sides = [(callers.clone(), lacking)].into_iter();
        self.add_collective((id, call), calls, present, sides);
    }

    /// Such a call needs one of the other ranks if only one rank has made it, or if it has no data
    /// that could differ or take long. That says something only where those all wait as well.
    fn add_collective_of_unknown_members(&mut self, by_call: &BTreeMap<&'a MpiCall, RankSet>) {
        let snapshot = self.evidence.snapshot;
        let Some((&call, ranks)) = by_call.first_key_value().filter(|_| by_call.len() == 1) else {
            return;
        };
        let rest = &RankSet::from(0..snapshot.size) - ranks;
        let is_barrier = CollectiveKind::of(call) == Some(CollectiveKind::WithoutData);
        if (ranks.len() == 1 || is_barrier) && rest.is_subset(&self.waits.waiters.ranks) {
            let calls = Sides::from([((call.clone(), None), ranks.clone())]);
            // Nobody is known to be a member, so nobody is absent.
            let sides = [(ranks.clone(), rest.clone())].into_iter();
            self.add_collective((OTHER, call), calls, &rest, sides);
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
