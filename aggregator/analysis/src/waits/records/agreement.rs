//! Operations that have their counterparts, and what about them was not compared.

use std::collections::BTreeSet;

use whyhang_model::{
    ActiveCall, CommunicatorId, FoldedPeer, History, OperationKind, Peer, Rank, RankSet,
    RequestKey, Tag,
};

use super::{GroupSide, RecordWaits, User};
use crate::waits::counts::CountComparer;
use crate::waits::graph::WaitTarget;
use crate::waits::states::{Operation, Record, StateClass};
use crate::waits::uncompared::Uncompared;

impl RecordWaits<'_, '_> {
    /// For an operation that is waited for and lacks nothing.
    pub(super) fn add_transfer(&mut self, rank: Rank, operation: &Operation) {
        let with = match (operation.kind, operation.peer.of(rank)) {
            (OperationKind::Collective { .. }, _) | (_, Peer::Any) => {
                (self.members(operation.object, GroupSide::Both)).map(|members| members.target)
            }
            (_, Peer::Rank(peer)) => Some(WaitTarget::Rank(peer)),
            (_, Peer::Unknown) => None,
        };
        self.waits.transfers.push((rank, with));
    }

    pub(super) fn add_agreeing(&mut self, rank: Rank, record: &Record, call: &ActiveCall) {
        self.waits.agreeing.insert(rank);
        for operation in record.awaited_by(call) {
            let (object, peer) = (operation.object, operation.peer.of(rank));
            let is_counted = match (operation.kind, peer) {
                (
                    OperationKind::Collective { number }
                    | OperationKind::Persistent(RequestKey::Collective(number)),
                    _,
                ) => {
                    // The two sides of an intercommunicator may give different amounts.
                    let communicator = self.snapshot.objects.get(&object);
                    let is_intra = communicator.is_some_and(|it| it.remote_group.is_none());
                    let bytes = if is_intra { operation.bytes } else { 0 };
                    let sizes = self.waits.sizes.entry((object, number)).or_default();
                    sizes.entry(bytes).or_default().insert(rank);
                    continue;
                }
                (OperationKind::Lock { .. }, _) => {
                    self.waits.uncompared.insert(Uncompared::Locks);
                    continue;
                }
                (OperationKind::Persistent(key), Peer::Rank(peer)) => {
                    let other = self.counterpart(peer, object, key).flatten();
                    let differs = other.is_some_and(|other| other.bytes != operation.bytes);
                    (self.waits.uncompared).extend(differs.then_some(Uncompared::Counts));
                    other.is_some()
                }
                (OperationKind::Send { .. }, Peer::Rank(to)) => {
                    self.receivers.insert(to);
                    let outstanding = self.balance.outstanding(object, rank, to);
                    let fitting = outstanding.iter().flatten();
                    let mut fitting = fitting.filter(|messages| messages.may_fit(operation.tag));
                    // A matched probe counts as the receive, which may never follow.
                    let is_taken = outstanding.is_some() && fitting.clone().next().is_none();
                    (self.waits.uncompared).extend(is_taken.then_some(Uncompared::MatchedProbes));
                    outstanding.is_some() && fitting.all(|messages| messages.tag.is_some())
                }
                (_, Peer::Rank(from)) => self.balance.outstanding(object, from, rank).is_some(),
                (_, Peer::Any) => {
                    (self.members(object, GroupSide::Both)).is_some_and(|it| it.all_count)
                }
                (_, Peer::Unknown) => false,
            };
            let uncompared = &mut self.waits.uncompared;
            uncompared.extend((!is_counted).then_some(Uncompared::Messages));
            // A probe that has found its message counts as no move.
            let probes = call.polls && operation.kind == OperationKind::Probe;
            uncompared.extend(probes.then_some(Uncompared::Polls));
        }
    }

    /// Once all agreeing ranks are known.
    pub(super) fn note_uncompared(&mut self, classes: &[StateClass]) {
        if self.waits.agreeing.is_empty() {
            return;
        }
        let mut uncompared = BTreeSet::new();
        for class in classes {
            let Some(record) = class.record else {
                continue;
            };
            let agrees = !class.ranks.is_disjoint(&self.waits.agreeing);
            if agrees && record.thread_multiple && class.state.threads.len() > 1 {
                uncompared.insert(Uncompared::OtherThreads);
            }
            // A wildcard may have taken the message of another receive, or of another sender.
            let receives = || record.operations.iter().filter(|it| is_receive(it));
            let competes = match agrees {
                true => receives().count() > 1,
                false => !class.ranks.is_disjoint(&self.receivers),
            };
            if competes && receives().any(is_wildcard) {
                uncompared.insert(Uncompared::Wildcards);
            }
        }
        let counts = CountComparer::new(self.snapshot);
        for (&(object, number), sizes) in &self.waits.sizes {
            // The recorder knows the size of some calls, and only while they are under way.
            let members = self.snapshot.objects.get(&object).map(|it| it.members());
            let sized = sizes.iter().filter(|(bytes, _)| **bytes > 0);
            let are_sized = members == Some(RankSet::union_of(sized.map(|(_, ranks)| ranks)));
            let of_call = self.uncompared_in_collective(object, number).into_iter();
            let agree = counts.agree(object, number);
            uncompared.extend(of_call.filter(|it| match it {
                Uncompared::Counts => !(are_sized || agree),
                Uncompared::Neighbours => !agree,
                _ => true,
            }));
        }
        self.waits.uncompared.extend(uncompared);
    }

    fn uncompared_in_collective(
        &self,
        object: CommunicatorId,
        number: u64,
    ) -> BTreeSet<Uncompared> {
        let (mut uncompared, mut calls) = (BTreeSet::new(), BTreeSet::new());
        let (whole, mut latest) = (self.common_history(object), u64::MAX);
        for &User { record, state, .. } in self.users.get(&object).into_iter().flatten() {
            let has_forgotten = whole.is_none() && state.collectives > state.history.len() as u64;
            if !record.complete || has_forgotten {
                uncompared.insert(Uncompared::ForgottenCalls);
            }
            latest = latest.min(state.history.len() as u64);
            let numbered = state
                .history
                .iter()
                .rev()
                .zip((1..=state.collectives).rev());
            let so_far = numbered.filter(|&(_, own)| own <= number);
            calls.extend(so_far.map(|(entry, own)| (&entry.call, own == number)));
        }
        let older = whole.into_iter().flat_map(|it| &it.calls);
        calls.extend(
            older
                .map(|it| (&it.call, false))
                .filter(|_| number > latest),
        );
        for (call, is_current) in calls {
            let arguments = Uncompared::arguments_of(call);
            match is_current {
                true => uncompared.extend(arguments),
                false => uncompared.extend(arguments.first().map(|_| Uncompared::EarlierArguments)),
            }
        }
        if whole
            .and_then(|it| it.call(number))
            .is_some_and(|it| it.operation.is_some())
        {
            uncompared.remove(&Uncompared::Operations);
        }
        uncompared
    }

    /// The history of an object, if all its members have the same and nothing of it is forgotten.
    fn common_history(&self, object: CommunicatorId) -> Option<&History> {
        let members = self.snapshot.objects.get(&object)?.members();
        let first = History {
            object,
            length: 0,
            calls: Vec::new(),
            segments: Vec::new(),
            checkpoints: Vec::new(),
            is_pickling: false,
        };
        let mut own =
            (self.snapshot.histories.range(first..)).take_while(|(it, _)| it.object == object);
        let (history, ranks) = own.find(|(it, _)| !it.is_pickling)?;
        let remembered: u64 = history.segments.iter().map(|it| it.length).sum();
        (*ranks == members && remembered == history.length).then_some(history)
    }
}

fn is_receive(operation: &Operation) -> bool {
    matches!(
        operation.kind,
        OperationKind::Receive { .. } | OperationKind::Probe
    )
}

fn is_wildcard(operation: &Operation) -> bool {
    operation.peer == FoldedPeer::Fixed(Peer::Any) || operation.tag == Tag::Any
}
