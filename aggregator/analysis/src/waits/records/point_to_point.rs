//! Whether a send or a receive is blocked, and on whom.

use whyhang_model::{CommunicatorId, OperationKind, Peer, Rank, Tag};

use super::outstanding::{Outstanding, bucket};
use super::{GroupSide, RecordWaits};
use crate::waits::graph::{NeedKind, Proof, WaitTarget};
use crate::waits::states::{Operation, Record};

/// Every library buffers a message this short. If its send does not return, the network is why.
pub(super) const ALWAYS_BUFFERED: u64 = 1024;

/// What is outstanding for a rank on an object, from one peer or from any.
#[derive(Default)]
pub struct Incoming {
    key: Option<(Rank, CommunicatorId, Peer)>,
    messages: Vec<Outstanding>,
    is_complete: bool,
}

impl RecordWaits<'_, '_> {
    pub(super) fn between(&self, rank: Rank, peer: Rank) -> Proof {
        match self.settled.contains(rank) && self.settled.contains(peer) {
            true => Proof::Settled(WaitTarget::Rank(peer)),
            false => Proof::None,
        }
    }

    /// Receives that ask for the same are served in the order in which they were posted.
    pub(super) fn receive(
        &mut self,
        rank: Rank,
        operation: &Operation,
        order: u64,
        deferrable: bool,
    ) -> Option<(NeedKind, WaitTarget, Proof)> {
        let (object, from, tag) = (operation.object, operation.peer.of(rank), operation.tag);
        let (on, mut certain, senders) = match &from {
            Peer::Rank(from) => (WaitTarget::Rank(*from), true, std::slice::from_ref(from)),
            Peer::Any => {
                let in_first = self.snapshot.objects.get(&object)?.group.contains(rank);
                let members = self.members(
                    object,
                    if in_first {
                        GroupSide::Second
                    } else {
                        GroupSide::First
                    },
                )?;
                (
                    members.target,
                    members.all_count,
                    self.balance.senders(object, rank),
                )
            }
            Peer::Unknown => return None,
        };
        let (incoming, key) = (&mut self.incoming, Some((rank, object, from)));
        if incoming.key != key {
            incoming.key = key;
            incoming.messages.clear();
            incoming.is_complete = true;
            for &sender in senders {
                let outstanding = self.balance.outstanding(object, sender, rank);
                incoming.is_complete &= outstanding.is_some();
                incoming.messages.extend(outstanding.into_iter().flatten());
            }
        }
        certain &= incoming.is_complete;
        let (mut available, mut sure) = (0u64, 0u64);
        for messages in incoming.messages.iter().filter(|m| m.may_fit(tag)) {
            available = available.saturating_add(messages.count);
            sure = sure.saturating_add(messages.tag.map_or(0, |_| messages.count));
        }
        let taken = match available {
            0 => 0,
            _ => self
                .balance
                .posted_before(rank, (object, operation.peer, tag), order),
        };
        if available > taken {
            let (Tag::Value(tag), false) = (tag, sure > taken) else {
                return None;
            };
            // What lies unexpected in the queue does not fit. That explains, but proves nothing.
            let arrived = |&from| self.balance.arrived(from, rank, bucket(tag)).len() as u64;
            if senders.iter().map(arrived).sum::<u64>() < available - taken {
                self.waits.unsure.insert(rank);
                return None;
            }
            certain = false;
        }
        let proof = match on {
            _ if !certain => Proof::None,
            WaitTarget::Rank(from) if deferrable => self.between(rank, from),
            _ => Proof::Guaranteed(on),
        };
        let probes = operation.kind == OperationKind::Probe;
        Some((NeedKind::Receive { from, tag, probes }, on, proof))
    }

    /// Messages that are alike are taken in order, so the latest are the ones that are left.
    pub(super) fn send(
        &self,
        rank: Rank,
        record: &Record,
        operation: &Operation,
        number: u64,
        synchronous: bool,
    ) -> Option<(NeedKind, WaitTarget, Proof)> {
        let &Operation {
            object, tag, bytes, ..
        } = operation;
        let (Peer::Rank(to), Tag::Value(value)) = (operation.peer.of(rank), tag) else {
            return None;
        };
        let posted = self.balance.posted_for(object, rank, to, tag);
        let is_left = match self.balance.outstanding(object, rank, to) {
            Some(outstanding) => {
                let messages = outstanding
                    .into_iter()
                    .find(|messages| messages.may_fit(tag))?;
                let sent = record
                    .channel(object, rank, to)?
                    .sent
                    .get(bucket(value))?
                    .count;
                messages
                    .tag
                    .map(|_| messages.count > sent.wrapping_sub(number).saturating_add(posted))
            }
            None => None,
        };
        let proof = match is_left {
            Some(false) => return None,
            None if posted > 0 => return None,
            Some(true) if synchronous => Proof::Guaranteed(WaitTarget::Rank(to)),
            Some(true) if bytes >= ALWAYS_BUFFERED || to == rank => self.between(rank, to),
            _ => Proof::None,
        };
        let kind = NeedKind::Send {
            to: Peer::Rank(to),
            tag,
            bytes: Some(bytes),
            standard: !synchronous,
        };
        Some((kind, WaitTarget::Rank(to), proof))
    }
}
