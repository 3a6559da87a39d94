//! The first collective call in which the members of an object differ. Such calls may complete by
//! accident, so the job stops only in a later one.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use whyhang_model::{Collective, CommunicatorId, RankSet};

use super::{RecordWaits, User};
use crate::waits::graph::{CollectiveCall, Sites};

impl RecordWaits<'_, '_> {
    /// For the objects on which some rank waits in a collective.
    pub(super) fn find_mismatches(&mut self) {
        let objects = BTreeSet::from_iter(self.collectives.keys().map(|&(object, _)| object));
        let mismatches =
            (objects.into_iter()).filter_map(|object| Some((object, self.first_mismatch(object)?)));
        self.waits.mismatches = mismatches.collect();
    }

    fn first_mismatch(&self, object: CommunicatorId) -> Option<CollectiveCall> {
        let mut seen = HashMap::default();
        let users = self
            .users
            .get(&object)?
            .iter()
            .filter(|it| it.record.complete);
        // Ranks that differ in other ways share this state, which then is looked at once.
        let mut known = HashSet::default();
        let distinct = (users.clone()).filter(|it| known.insert(std::ptr::from_ref(it.state)));
        let differing = distinct.flat_map(remembered).filter(|&(number, entry, _)| {
            let first: &Collective = seen.entry(number).or_insert(entry);
            (&first.call, first.root) != (&entry.call, entry.root)
        });
        let first = differing.map(|(number, ..)| number).min()?;
        let mut collective = CollectiveCall {
            object,
            number: Some(first),
            calls: BTreeMap::new(),
            sites: Sites::new(),
            absent: RankSet::default(),
        };
        for (_, entry, ranks) in users.flat_map(remembered).filter(|it| it.0 == first) {
            let signature = (entry.call.clone(), entry.root);
            *collective.calls.entry(signature).or_default() |= ranks;
            if let Some(site) = entry.site {
                *collective.sites.entry(site).or_default() |= ranks;
            }
        }
        Some(collective)
    }
}

/// Each call in the record, with its number and the ranks that have that record.
fn remembered<'a>(
    user: &User<'a>,
) -> impl Iterator<Item = (u64, &'a Collective, &'a RankSet)> + use<'a> {
    let &User { state, ranks, .. } = user;
    let numbered = (1..=state.collectives)
        .rev()
        .zip(state.history.iter().rev());
    numbered.map(move |(number, entry)| (number, entry, ranks))
}
