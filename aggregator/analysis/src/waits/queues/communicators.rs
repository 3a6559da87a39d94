//! The queues and the recorder give one communicator different ids. The graph uses the recorder's
//! wherever the two can be matched.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use whyhang_model::{Communicator, CommunicatorId, Rank, RankSet};

use crate::waits::Evidence;
use crate::waits::graph::WaitGraph;

/// From the ids of the queues to those of the recorder.
pub struct CommunicatorIds(HashMap<CommunicatorId, CommunicatorId>);

impl CommunicatorIds {
    /// Those that only the queues know are added to the graph.
    pub fn match_up<'a>(evidence: &Evidence<'a, '_>, waits: &mut WaitGraph<'a>) -> Self {
        let queued = &*evidence.messages.communicators.all;
        let recorded = by_extent(evidence.snapshot.objects.iter().map(|(&id, it)| (id, it)));
        let mut ids = HashMap::default();
        for (&id, communicator) in queued {
            if let Some(recorded) = evidence
                .messages
                .names
                .recorded_id(id)
                .filter(|_| waits.has_records)
            {
                ids.insert(id, recorded);
                continue;
            }
            let alike = recorded.get(&extent(communicator)).into_iter().flatten();
            let candidates = Vec::from_iter(
                alike.filter(|(_, it)| waits.has_records && it.members() == communicator.members()),
            );
            if !candidates.is_empty() {
                waits
                    .ambiguous
                    .insert(id, candidates.iter().map(|it| it.0).collect());
            }
            let name = evidence.messages.name(id).to_owned();
            let listed = evidence.snapshot.communicators.get(&id);
            let communicator =
                listed.map_or_else(|| Cow::Owned(communicator.clone()), Cow::Borrowed);
            (waits.communicators.entry(id)).or_insert((name, communicator));
        }
        // A recorded communicator that has its match is no other as well.
        let matched = HashSet::from_iter(ids.values());
        for candidates in waits.ambiguous.values_mut() {
            candidates.retain(|id| !matched.contains(id));
        }
        Self(ids)
    }

    pub fn is_recorded(&self, id: CommunicatorId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn in_graph(&self, id: CommunicatorId) -> CommunicatorId {
        self.0.get(&id).copied().unwrap_or(id)
    }
}

/// The first member and the number of members. A job may have a communicator for every rank, so
/// only those of equal extent are compared.
type Extent = (Option<Rank>, u64);
type ByExtent<'a> = HashMap<Extent, Vec<(CommunicatorId, &'a Communicator)>>;

fn extent(communicator: &Communicator) -> Extent {
    let sides = || {
        [&communicator.group]
            .into_iter()
            .chain(&communicator.remote_group)
    };
    (
        sides().filter_map(RankSet::first).min(),
        sides().map(RankSet::len).sum(),
    )
}

fn by_extent<'a>(all: impl Iterator<Item = (CommunicatorId, &'a Communicator)>) -> ByExtent<'a> {
    let mut index = ByExtent::default();
    for (id, communicator) in all {
        index
            .entry(extent(communicator))
            .or_default()
            .push((id, communicator));
    }
    index
}
