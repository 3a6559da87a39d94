//! What the queues of all ranks say when they are put together.

pub mod fold;
mod near_miss;
mod pairing;
pub mod words;

use std::collections::BTreeMap;

use whyhang_protocol::{CommunicatorId, GapKind, Message, Rank, RankSet, Snapshot};

pub use near_miss::{Difference, NearMiss};
pub use pairing::Envelope;

use crate::phrase;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub rank: Rank,
    pub message: &'a Message,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// No counterpart is pending, as far as the queues were read.
    Unmatched,
    /// An unexpected message whose send is still pending, and stands for it.
    Announced,
    /// A send and a receive that fit each other.
    Paired,
}

pub struct Messages<'a> {
    pub entries: Vec<Entry<'a>>,
    pub near_misses: Vec<NearMiss<'a>>,
    pub strays: Vec<Envelope>,
    names: BTreeMap<CommunicatorId, String>,
}

impl<'a> Messages<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let all = snapshot.messages.iter().flat_map(|(&rank, messages)| {
            let fate = Fate::Unmatched;
            messages.iter().map(move |message| Entry {
                rank,
                message,
                fate,
            })
        });
        let mut entries: Vec<_> = all.collect();
        pairing::pair(&mut entries);
        let unknown = snapshot
            .gaps
            .iter()
            .filter(|(gap, _)| gap.kind == GapKind::Queues);
        let strays = near_miss::strays(
            &entries,
            &RankSet::union_of(unknown.map(|(_, ranks)| ranks)),
        );
        Self {
            near_misses: near_miss::find(&entries, &strays),
            strays: strays.into_iter().map(|(_, envelope)| envelope).collect(),
            names: names(snapshot),
            entries,
        }
    }

    pub fn name(&self, id: CommunicatorId) -> &str {
        self.names
            .get(&id)
            .map_or("an unknown communicator", |name| name)
    }
}

/// A communicator without a name gets a number, which holds within one report.
fn names(snapshot: &Snapshot) -> BTreeMap<CommunicatorId, String> {
    let mut unnamed = 0;
    let names = snapshot.communicators.iter().map(|(&id, communicator)| {
        let name = match communicator.name.as_str() {
            "" => {
                unnamed += 1;
                let members = phrase::ranks(&communicator.members());
                format!("communicator {unnamed} ({members})")
            }
            name => name.to_owned(),
        };
        (id, name)
    });
    names.collect()
}
