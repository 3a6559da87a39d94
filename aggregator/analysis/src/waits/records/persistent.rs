//! Whether a partitioned request or a persistent collective is blocked, and on whom. Requests may
//! be started in any order, so only the starts of one request are compared.

use std::collections::BTreeMap;

use whyhang_model::{CommunicatorId, Peer, PersistentRequest, Rank, RankSet, RequestKey};

use super::point_to_point::ALWAYS_BUFFERED;
use super::{GroupSide, Members, RecordWaits, stood_still};
use crate::waits::graph::{
    CollectiveCall, NeedKind, PartitionFault, PartitionWait, Proof, Sites, WaitTarget,
};
use crate::waits::states::{Operation, Record};

/// Who has made one start of a persistent collective.
#[derive(Clone, Copy)]
pub(super) struct Starts {
    index: usize,
    members: Members,
    absent: WaitTarget,
    /// Some member is known to lack it.
    certain: bool,
}

type Blocked = Option<(NeedKind, WaitTarget, Proof)>;

impl<'a> RecordWaits<'a, '_> {
    pub(super) fn persistent(
        &mut self,
        rank: Rank,
        record: &Record,
        operation: &Operation,
        key: RequestKey,
    ) -> Blocked {
        let own = record.persistent(operation.object, key)?;
        let RequestKey::Collective(number) = key else {
            return self.partitioned(rank, operation, key, own);
        };
        let start = (operation.object, number, own.starts);
        let starts = match self.starts.get(&start) {
            Some(&known) => known,
            None => {
                let starts = self.starts_of(start, own);
                *self.starts.entry(start).or_insert(starts)
            }
        }?;
        let had_time = stood_still(record, operation.collective_settle_time());
        let proof = match starts.certain && had_time && starts.members.all_settled {
            true => Proof::Settled(starts.members.target),
            false => Proof::None,
        };
        let collective = starts.index;
        Some((NeedKind::Collective { collective }, starts.absent, proof))
    }

    /// None if no member is missing.
    fn starts_of(
        &mut self,
        (object, number, start): (CommunicatorId, u64, u64),
        own: &PersistentRequest,
    ) -> Option<Starts> {
        let members = self.members(object, GroupSide::Both)?;
        let (mut started, mut unknown) = (RankSet::default(), RankSet::default());
        let (mut sites, mut certain) = (Sites::new(), false);
        for user in self.users.get(&object)? {
            let state = user.state;
            match state.persistent.get(&RequestKey::Collective(number)) {
                Some(request) if request.starts >= start => started |= user.ranks,
                Some(request) => {
                    certain |= request.call == own.call;
                    if let Some(site) = request.site {
                        *sites.entry(site).or_default() |= user.ranks;
                    }
                }
                None if state.collectives < number => certain |= state.persistent.is_empty(),
                None => unknown |= user.ranks,
            }
        }
        let absent = &(&self.snapshot.objects.get(&object)?.members() - &started) - &unknown;
        if absent.is_empty() {
            return None;
        }
        let index = self.waits.collectives.len();
        self.waits.unstarted.insert(index, start);
        self.waits.collectives.push(CollectiveCall {
            object,
            number: Some(number),
            calls: BTreeMap::from([((own.call.clone(), None), started)]),
            sites,
            absent: absent.clone(),
        });
        Some(Starts {
            index,
            members,
            absent: self.waits.group(absent),
            certain,
        })
    }

    /// The peer's request, or `Some(None)` if it has never made one. None if that is not known.
    pub(super) fn counterpart(
        &self,
        peer: Rank,
        object: CommunicatorId,
        key: RequestKey,
    ) -> Option<Option<&'a PersistentRequest>> {
        let record = self.states.of(peer)?.record.filter(|it| it.complete)?;
        let state = record.objects.get(&object)?;
        let request = state.persistent.get(&key.counterpart());
        (request.is_some() || !state.lacks_requests).then_some(request)
    }

    /// MPI may complete a request without data early, so these count only once the ranks have settled.
    fn partitioned(
        &mut self,
        rank: Rank,
        operation: &Operation,
        key: RequestKey,
        own: &PersistentRequest,
    ) -> Blocked {
        let (RequestKey::Partitioned { sends, tag, .. }, Peer::Rank(peer)) =
            (key, operation.peer.of(rank))
        else {
            return None;
        };
        let unready = |send: &PersistentRequest| PartitionFault::Unready {
            first: send.first_unready,
            count: send.unready,
            partitions: send.partitions,
        };
        let (culprit, fault, site) = match own.unready {
            1.. => (rank, unready(own), own.site),
            0 => match self.counterpart(peer, operation.object, key)? {
                None => (peer, PartitionFault::NotMade, None),
                Some(other) if other.starts < own.starts => {
                    (peer, PartitionFault::NotStarted, other.site)
                }
                Some(other) if other.starts == own.starts && other.unready > 0 => {
                    (peer, unready(other), other.site)
                }
                Some(_) => return None,
            },
        };
        let may_be_buffered = sends && own.unready == 0 && operation.bytes < ALWAYS_BUFFERED;
        let proof = match may_be_buffered || operation.bytes == 0 {
            true => Proof::None,
            false => self.between(rank, culprit),
        };
        let (sender, receiver) = if sends { (rank, peer) } else { (peer, rank) };
        self.waits.partitions.push(PartitionWait {
            sender,
            receiver,
            tag,
            fault,
            site,
        });
        let index = self.waits.partitions.len() - 1;
        Some((
            NeedKind::Partition { index },
            WaitTarget::Rank(culprit),
            proof,
        ))
    }
}
