//! Who holds the lock on a window that a rank asks for. MPI may return from `MPI_Win_lock` without
//! it, so a rank that has asked for a lock is not always known to hold it.

use foldhash::{HashMap, HashSet};
use whyhang_model::{ActiveCall, CommunicatorId, OperationKind, Peer, Rank};

use super::{GroupSide, RecordWaits};
use crate::waits::graph::{NeedKind, Proof, WaitTarget};
use crate::waits::states::{Operation, StateClasses};

/// A flush of no more than this is suspected of waiting for its lock.
const FEW_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Conflict {
    window: CommunicatorId,
    /// None for the locks of all targets together.
    target: Option<Peer>,
    exclusive_only: bool,
    granted_only: bool,
}

/// The two lowest holders are enough to find one that is not the rank that asks.
pub(super) struct LockHolders(HashMap<Conflict, Vec<Rank>>);

impl LockHolders {
    pub(super) fn new(states: &StateClasses) -> Self {
        let mut holders = Self(HashMap::default());
        let is_lock = |it: &Operation| matches!(it.kind, OperationKind::Lock { .. });
        for (class, record) in (states.recorded()).filter(|it| it.1.operations.iter().any(is_lock))
        {
            let calls = class.state.calls();
            let asked: HashSet<_> = calls.flat_map(|call| &call.operations).collect();
            for (operation, index) in record.operations.iter().zip(0..) {
                if let OperationKind::Lock { exclusive, granted } = operation.kind
                    && (granted || !asked.contains(&index))
                {
                    (class.ranks.iter())
                        .for_each(|rank| holders.add(rank, operation, exclusive, granted));
                }
            }
        }
        holders
    }

    fn add(&mut self, rank: Rank, lock: &Operation, exclusive: bool, granted: bool) {
        for target in [None, Some(lock.peer.of(rank))] {
            for (exclusive_only, granted_only) in [
                (false, false),
                (exclusive, false),
                (false, granted),
                (exclusive, granted),
            ] {
                let conflict = Conflict {
                    window: lock.object,
                    target,
                    exclusive_only,
                    granted_only,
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

impl RecordWaits<'_, '_> {
    pub(super) fn lock(
        &mut self,
        rank: Rank,
        call: &ActiveCall,
        operation: &Operation,
        exclusive: bool,
    ) -> Option<(NeedKind, WaitTarget, Proof)> {
        let target = operation.peer.of(rank);
        let holder = |granted_only| {
            let targets = [Some(target).filter(|&t| t != Peer::Any), Some(Peer::Any)];
            let conflicts = targets.map(|target| Conflict {
                window: operation.object,
                target,
                exclusive_only: !exclusive,
                granted_only,
            });
            let holders = conflicts.iter().filter_map(|key| self.holders.0.get(key));
            holders
                .flatten()
                .copied()
                .filter(|&other| other != rank)
                .min()
        };
        // A flush may have its lock and be slow for data, even that of another window. Under a lock
        // on all targets, it may be for one that nobody else has locked.
        let (known, is_locking) = (holder(true), call.call.name().starts_with("MPI_Win_lock"));
        let is_certain = is_locking || (known.is_some() && target != Peer::Any);
        let holder = (known.or_else(|| holder(false)))
            .filter(|_| is_certain || operation.bytes <= FEW_BYTES)?;
        let members = self.members(operation.object, GroupSide::Both)?;
        let proof = match is_certain && members.all_settled {
            true => Proof::Settled(members.target),
            false => Proof::None,
        };
        Some((NeedKind::Lock { target }, WaitTarget::Rank(holder), proof))
    }
}
