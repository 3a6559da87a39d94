//! From the recorder's tables to a `Record`, with world ranks and places in binaries.

mod counts;
mod persistent;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{
    ActiveCall, CallCounts, Channel, CodeAddress, Collective, Communicator, CommunicatorId,
    Failure, FailureCause, LastSend, MAX_RANKS, MessageCounts, ObjectState, Operation,
    OperationKind, Origin, Peer, Pid, Rank, Record, RequestKey, Tag,
};
use whyhang_recorder_abi::calls::CallKind;
use whyhang_recorder_abi::layout;
use whyhang_recorder_abi::layout::{
    ANY, CallSlot, HISTORY_LENGTH, MpiObject, Operation as RawOperation, RawArray, RecordHeader,
};
use whyhang_target::memory::Memory;
use whyhang_target::process::namespaces::ThreadIds;

use super::plain::read_table;
use super::summary::{self, RecordSummary};
use super::{call_name, sites};
use whyhang_queues::group::RankGroup;

const MAX_ITEMS: usize = 1 << 21;
const MAX_LARGE_ITEMS: usize = (1 << 16) + 1;

pub struct RankRecord {
    pub summary: RecordSummary,
    pub record: Record,
    pub communicators: BTreeMap<CommunicatorId, Communicator>,
    /// Each thread's current call, or its latest if that was a poll.
    pub calls: BTreeMap<Pid, ActiveCall>,
    pub counts: Vec<CallCounts>,
}

struct TableReader<'a, M> {
    rank: Rank,
    /// The locks whose `MPI_Win_lock` has not returned.
    being_locked: HashSet<u64>,
    memory: &'a M,
    resolve_site: &'a mut dyn FnMut(u64) -> Option<CodeAddress>,
    /// The group in which each object's peers are numbered.
    peers: HashMap<u64, RankGroup>,
    /// The intercommunicators.
    inter: HashSet<u64>,
    /// By their places in the recorder's table.
    request_keys: Vec<Option<RequestKey>>,
    sites: HashMap<u64, Option<CodeAddress>>,
    record: Record,
}

impl RankRecord {
    /// The tables of a rank at work may be torn. They are then kept for what they tell of its
    /// calls, and marked so that nothing is proven from them.
    pub fn read(
        rank: Rank,
        space: &AddressSpace,
        address: u64,
        wanted: &mut SymbolRequests,
    ) -> Option<Self> {
        let mut resolve_site = |site| sites::resolve(site, space, wanted);
        let mut read = Self::from_memory(rank, &space.memory, address, &mut resolve_site)?;
        let ids = space.live_thread().map(ThreadIds::of).unwrap_or_default();
        let calls = std::mem::take(&mut read.calls).into_iter();
        read.calls = calls.map(|(tid, call)| (ids.outer(tid), call)).collect();
        Some(read)
    }

    fn from_memory(
        rank: Rank,
        memory: &impl Memory,
        address: u64,
        resolve_site: &mut dyn FnMut(u64) -> Option<CodeAddress>,
    ) -> Option<Self> {
        let summary = RecordSummary::read(memory, address)?;
        let header = &summary.header;
        let is_locking = |slot: &&CallSlot| {
            slot.inside != 0 && matches!(summary::kind(slot), Some(CallKind::Lock { .. }))
        };
        let locking = summary.slots.iter().filter(is_locking);
        let mut reader = TableReader {
            rank,
            being_locked: locking.map(|slot| slot.operations[0].handle).collect(),
            memory,
            resolve_site,
            peers: HashMap::new(),
            inter: HashSet::new(),
            request_keys: Vec::new(),
            sites: HashMap::new(),
            record: Record {
                world_size: header.size.unsigned_abs(),
                thread_multiple: header.flags & RecordHeader::THREAD_MULTIPLE != 0,
                finalized: header.flags & RecordHeader::FINALIZED != 0,
                ..Record::default()
            },
        };
        let is_readable = !super::errors::is_flooded(header);
        let tables = is_readable.then(|| reader.tables(&summary)).flatten();
        // A call that was made meanwhile may have changed the tables.
        let after = RecordSummary::read(memory, address)?;
        // Its details may be older than the kind that was read with them.
        reader.record.failure = failure(&after.header.failure).filter(|_| header.failure.kind != 0);
        let stood_still = after.moves() == summary.moves() && after.header.flags == header.flags;
        // A rank that MPI numbers otherwise than its launcher does names its peers otherwise too.
        let numbers_agree = u32::try_from(header.rank) == Ok(rank.0);
        reader.record.complete = tables.is_some()
            && stood_still
            && numbers_agree
            && header.flags & RecordHeader::INCOMPLETE == 0;
        let (communicators, calls) = tables.unwrap_or_default();
        Some(Self {
            counts: reader.counts(header.counts),
            summary,
            record: reader.record,
            communicators,
            calls,
        })
    }
}

impl<M: Memory> TableReader<'_, M> {
    fn tables(
        &mut self,
        summary: &RecordSummary,
    ) -> Option<(
        BTreeMap<CommunicatorId, Communicator>,
        BTreeMap<Pid, ActiveCall>,
    )> {
        let (memory, header) = (self.memory, &summary.header);
        let objects = read_table::<MpiObject>(memory, header.objects, MAX_LARGE_ITEMS)?;
        let in_use = objects
            .iter()
            .filter(|object| object.id != 0 && object.flags & MpiObject::AMBIGUOUS == 0);
        let communicators = in_use
            .map(|object| self.object(object))
            .collect::<Option<_>>()?;

        for channel in read_table::<layout::Channel>(memory, header.channels, MAX_LARGE_ITEMS)? {
            if let peer @ Peer::Rank(_) = self.peer(channel.object, channel.peer) {
                let converted = Channel {
                    sent: message_counts(&channel.sent),
                    received: message_counts(&channel.received),
                    last_send: self
                        .site(channel.last_site)
                        .map(|site| (channel.last_tag as i32, site)),
                    last_sends: self.last_sends(&channel),
                };
                (self.record.channels).insert((CommunicatorId(channel.object), peer), converted);
            }
        }

        self.request_keys = self.persistent(header.persistent)?;
        let (mut by_handle, mut sends) = (HashMap::new(), HashMap::new());
        for raw in read_table::<RawOperation>(memory, header.operations, MAX_ITEMS)? {
            if raw.kind != RawOperation::NONE {
                let status = self.add(&raw);
                if raw.has(RawOperation::PAIRED) {
                    sends.insert(raw.handle, raw.handle_of_send());
                }
                // Two under one handle: one is finished, and we cannot tell which is meant.
                by_handle
                    .entry(raw.handle)
                    .and_modify(|s| *s = RequestStatus::Unknown)
                    .or_insert(status);
            }
        }

        let mut slots: Vec<_> = summary.slots.iter().collect();
        slots.sort_by_key(|slot| slot.depth);
        let mut calls = BTreeMap::new();
        for slot in slots
            .into_iter()
            .filter(|slot| slot.inside != 0 || (slot.depth == 0 && summary::polls(slot)))
        {
            let mut call = self.call(slot, &by_handle, &sends)?;
            let is_finalize = matches!(
                summary::kind(slot),
                Some(CallKind::Finalize | CallKind::FinalizeSession)
            );
            call.has_unknown |= is_finalize && !summary.is_finalizing();
            calls.insert(Pid(slot.tid), call);
        }
        Some((communicators, calls))
    }

    /// `sends` are the handles of the second halves of `MPI_Isendrecv` requests.
    fn call(
        &mut self,
        slot: &CallSlot,
        by_handle: &HashMap<u64, RequestStatus>,
        sends: &HashMap<u64, u64>,
    ) -> Option<ActiveCall> {
        let handles = read_table::<u64>(self.memory, slot.handles, MAX_ITEMS)?;
        let requests = handles
            .into_iter()
            .filter(|&handle| handle != 0)
            .flat_map(|handle| [handle].into_iter().chain(sends.get(&handle).copied()))
            .map(|handle| match handle {
                layout::FINISHED_REQUEST => RequestStatus::Ready,
                _ => by_handle
                    .get(&handle)
                    .copied()
                    .unwrap_or(RequestStatus::Unknown),
            });
        let mut statuses: Vec<_> = requests.collect();
        let kind = summary::kind(slot)?;
        for raw in slot
            .operations
            .iter()
            .filter(|raw| raw.kind != RawOperation::NONE)
        {
            statuses.push(match kind {
                CallKind::Collective(call) if call.request.is_some() => RequestStatus::Ready,
                // It has the lock, and waits for its accesses.
                CallKind::Flush { .. } if self.is_granted(raw) => RequestStatus::Unknown,
                _ if raw.kind == RawOperation::LOCK => by_handle
                    .get(&raw.handle)
                    .copied()
                    .unwrap_or(RequestStatus::Unknown),
                _ => self.add(raw),
            });
        }
        let pending = statuses.iter().filter_map(|status| match status {
            RequestStatus::Pending(index) => Some(*index),
            _ => None,
        });
        Some(ActiveCall {
            call: call_name(slot.call)?,
            any: summary::waits_for_any(slot),
            polls: summary::polls(slot),
            operations: pending.collect(),
            has_ready: statuses.contains(&RequestStatus::Ready),
            has_unknown: statuses.contains(&RequestStatus::Unknown),
        })
    }

    fn add(&mut self, raw: &RawOperation) -> RequestStatus {
        let (has, number) = (|flag| raw.flags & flag != 0, raw.number);
        let kind = match raw.kind {
            _ if has(RawOperation::INACTIVE) => return RequestStatus::Inactive,
            RawOperation::LOCAL => return RequestStatus::Ready,
            _ if !self.peers.contains_key(&raw.object) => return RequestStatus::Unknown,
            RawOperation::SEND if has(RawOperation::BUFFERED) => return RequestStatus::Ready,
            RawOperation::SEND => OperationKind::Send {
                synchronous: has(RawOperation::SYNCHRONOUS),
                number,
            },
            RawOperation::RECEIVE => OperationKind::Receive {
                deferrable: has(RawOperation::DEFERRABLE),
                order: number,
            },
            RawOperation::PROBE => OperationKind::Probe,
            RawOperation::COLLECTIVE => OperationKind::Collective { number },
            RawOperation::MATCHED_AHEAD => match self.request_keys.get(number as usize) {
                Some(&Some(key)) => OperationKind::Persistent(key),
                _ => return RequestStatus::Unknown,
            },
            RawOperation::LOCK => OperationKind::Lock {
                exclusive: has(RawOperation::EXCLUSIVE),
                granted: self.is_granted(raw) && !self.being_locked.contains(&raw.handle),
            },
            _ => return RequestStatus::Unknown,
        };
        let object = CommunicatorId(raw.object);
        // Until it is completed, nobody knows whether the cancelling worked.
        if has(RawOperation::CANCELLED) {
            self.record.objects.entry(object).or_default().uncounted = true;
            return RequestStatus::Ready;
        }
        let operation = Operation {
            kind,
            object,
            peer: self.peer(raw.object, raw.peer),
            tag: if raw.tag == ANY {
                Tag::Any
            } else {
                Tag::Value(raw.tag)
            },
            // A receive's buffer says nothing of how long it may take.
            bytes: match kind {
                OperationKind::Receive { .. } => 0,
                _ => raw.bytes,
            },
            site: self.site(raw.site),
        };
        self.record.operations.push(operation);
        RequestStatus::Pending(self.record.operations.len() as u32 - 1)
    }

    fn last_sends(&mut self, channel: &layout::Channel) -> BTreeMap<u32, LastSend> {
        let buckets = (0..).zip(channel.last_sends.iter().zip(&channel.sent));
        let used = buckets.filter(|(_, (_, sent))| sent.count != 0);
        let converted = used.map(|(bucket, (raw, _))| {
            let (tag, bytes, site) = (raw.tag as i32, raw.bytes, self.site(raw.site));
            (bucket, LastSend { tag, bytes, site })
        });
        converted.collect()
    }

    /// Of a lock whose call has returned. A lock on the rank's own memory may not be put off.
    fn is_granted(&self, lock: &RawOperation) -> bool {
        lock.flags & RawOperation::GRANTED != 0
            || self.peer(lock.object, lock.peer) == Peer::Rank(self.rank)
    }

    fn object(&mut self, object: &MpiObject) -> Option<(CommunicatorId, Communicator)> {
        let side = |first: u32, length: u32| match object.members {
            0 => (length <= MAX_RANKS).then_some(RankGroup::World(length)),
            members => {
                let table = RawArray {
                    address: members.wrapping_add(4 * u64::from(first)),
                    length: length.into(),
                };
                let ranks = read_table::<i32>(self.memory, table, MAX_RANKS as usize)?;
                let valid = |rank: i32| {
                    u32::try_from(rank)
                        .ok()
                        .filter(|&n| n < MAX_RANKS)
                        .map(Rank)
                };
                Some(RankGroup::Listed(ranks.into_iter().map(valid).collect()))
            }
        };
        let local = side(0, object.local_size)?;
        let remote = match object.remote_size {
            0 => None,
            size => Some(side(object.local_size, size)?),
        };
        let given = String::from_utf8_lossy(object.name.split(|&byte| byte == 0).next()?);
        let communicator = local.describe(remote.as_ref(), given.into_owned());
        self.inter.extend(remote.is_some().then_some(object.id));
        self.peers.insert(object.id, remote.unwrap_or(local));

        let remembered = object
            .collectives
            .saturating_sub(HISTORY_LENGTH as u64 - 1)
            .max(1)..=object.collectives;
        let history = remembered.map(|number| {
            let entry = object.history[number as usize % HISTORY_LENGTH];
            Some(Collective {
                call: call_name(entry.call)?,
                root: match self.peer(object.id, entry.root) {
                    Peer::Rank(root) => Some(root),
                    _ => None,
                },
                site: self.site(entry.site),
            })
        });
        let history = history.collect::<Option<_>>()?;
        // The predefined communicators have the first call of the table, which makes none.
        let origin = Some(call_name(object.origin)?).filter(|_| object.origin != 0);
        let state = ObjectState {
            uncounted: object.flags & MpiObject::UNCOUNTED != 0,
            forming: object.flags & MpiObject::FORMING != 0,
            collectives: object.collectives,
            history,
            origin: origin.map(|call| Origin {
                call,
                site: self.site(object.site),
            }),
            is_freed: object.flags & MpiObject::FREED != 0,
            persistent: BTreeMap::new(),
            lacks_requests: object.flags & MpiObject::LACKS_REQUESTS != 0,
        };
        self.record.objects.insert(CommunicatorId(object.id), state);
        Some((CommunicatorId(object.id), communicator))
    }

    fn peer(&self, object: u64, index: i32) -> Peer {
        (self.peers.get(&object)).map_or(Peer::Unknown, |group| group.peer(index))
    }

    fn site(&mut self, site: u64) -> Option<CodeAddress> {
        *(self.sites.entry(site)).or_insert_with(|| (self.resolve_site)(site))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum RequestStatus {
    Pending(u32),
    Ready,
    Inactive,
    Unknown,
}

fn message_counts(buckets: &[layout::TagSums]) -> BTreeMap<u32, MessageCounts> {
    let used = (0..).zip(buckets).filter(|(_, sums)| sums.count != 0);
    let counts = |sums: &layout::TagSums| MessageCounts {
        count: sums.count,
        tags: sums.tags,
        squares: sums.squares,
    };
    used.map(|(bucket, sums)| (bucket, counts(sums))).collect()
}

fn failure(raw: &layout::RecordedFailure) -> Option<Failure> {
    let cause = match raw.kind {
        layout::RecordedFailure::SIGNAL => FailureCause::Signal {
            number: raw.code,
            address: Some(raw.address).filter(|&address| address != u64::MAX),
        },
        layout::RecordedFailure::ABORT => FailureCause::Abort(raw.code),
        layout::RecordedFailure::EXIT => FailureCause::Exit(raw.code),
        _ => return None,
    };
    let time = Duration::from_nanos(raw.nanoseconds);
    Some(Failure { time, cause })
}

#[cfg(test)]
mod tests;
