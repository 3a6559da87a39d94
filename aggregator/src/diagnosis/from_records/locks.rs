//! Who holds the lock on a window that a rank asks for.

use foldhash::{HashMap, HashSet};
use whyhang_protocol::{CommunicatorId, OperationKind, Peer, Rank};

use super::{Builder, Side};
use crate::diagnosis::model::{Proof, Target, What};
use crate::diagnosis::states::{Operation, States};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Conflict {
    window: CommunicatorId,
    /// None for the locks of all targets together.
    target: Option<Peer>,
    exclusive_only: bool,
}

/// The two lowest holders are enough to find one that is not the rank that asks.
pub(super) struct Holders(HashMap<Conflict, Vec<Rank>>);

impl Holders {
    pub(super) fn new(states: &States) -> Self {
        let mut holders = Self(HashMap::default());
        for (behaviour, record) in states.recorded() {
            let calls = behaviour.state.calls();
            let asked: HashSet<_> = calls.flat_map(|call| &call.operations).collect();
            for (operation, index) in record.operations.iter().zip(0..) {
                if let OperationKind::Lock { exclusive, .. } = operation.kind
                    && !asked.contains(&index)
                {
                    (behaviour.ranks.iter())
                        .for_each(|rank| holders.add(rank, operation, exclusive));
                }
            }
        }
        holders
    }

    fn add(&mut self, rank: Rank, lock: &Operation, exclusive: bool) {
        for target in [None, Some(lock.peer.of(rank))] {
            for exclusive_only in [false, exclusive] {
                let conflict = Conflict {
                    window: lock.object,
                    target,
                    exclusive_only,
                };
                let lowest = self.0.entry(conflict).or_default();
                if let Err(at) = lowest.binary_search(&rank) {
                    lowest.insert(at, rank);
                    lowest.truncate(2);
                }
            }
        }
    }
}

impl Builder<'_, '_> {
    pub(super) fn lock(
        &mut self,
        rank: Rank,
        operation: &Operation,
        exclusive: bool,
    ) -> Option<(What, Target, Proof)> {
        let target = operation.peer.of(rank);
        let conflicts =
            [Some(target).filter(|&t| t != Peer::Any), Some(Peer::Any)].map(|target| Conflict {
                window: operation.object,
                target,
                exclusive_only: !exclusive,
            });
        let holders = conflicts.iter().filter_map(|key| self.holders.0.get(key));
        let &holder = holders.flatten().filter(|&&other| other != rank).min()?;
        let members = self.members(operation.object, Side::Both)?;
        let proof = match members.all_settled {
            true => Proof::Settled(members.target),
            false => Proof::None,
        };
        Some((What::Lock { target }, Target::Rank(holder), proof))
    }
}
