//! From the recorder's tables to a `Record`, with world ranks and places in binaries.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{
    ActiveCall, Channel, CodeAddress, Collective, Communicator, CommunicatorId, Failure,
    FailureCause, MAX_RANKS, MessageCounts, ModuleRole, MpiCall, ObjectState, Operation,
    OperationKind, Peer, Pid, Rank, Record, Tag,
};
use whyhang_recorder_abi::calls::{CALLS, CallKind};
use whyhang_recorder_abi::layout;
use whyhang_recorder_abi::layout::{
    ANY, CallSlot, HISTORY_LENGTH, MpiObject, Operation as Raw, RawArray, RecordHeader,
};

use super::pulse::{RecordSummary, read_table, traits};
use crate::mpi::queues::Group;
use crate::python;

const MAX_ITEMS: usize = 1 << 21;
const MAX_LARGE_ITEMS: usize = (1 << 16) + 1;

pub struct Recorded {
    pub pulse: RecordSummary,
    pub record: Record,
    pub communicators: BTreeMap<CommunicatorId, Communicator>,
    /// Each thread's current call, or its latest if that was a poll.
    pub calls: BTreeMap<Pid, ActiveCall>,
}

struct Reader<'a> {
    rank: Rank,
    /// The locks whose `MPI_Win_lock` has not returned.
    being_locked: HashSet<u64>,
    space: &'a AddressSpace,
    wanted: &'a mut SymbolRequests,
    /// The group in which each object's peers are numbered.
    peers: HashMap<u64, Group>,
    sites: HashMap<u64, Option<CodeAddress>>,
    record: Record,
}

impl Recorded {
    /// The tables of a rank at work may be torn. They are then kept for what they tell of its
    /// calls, and marked so that nothing is proven from them.
    pub fn read(
        rank: Rank,
        space: &AddressSpace,
        address: u64,
        wanted: &mut SymbolRequests,
    ) -> Option<Self> {
        let pulse = RecordSummary::read(&space.memory, address)?;
        let header = &pulse.header;
        let is_locking = |slot: &&CallSlot| {
            slot.inside != 0
                && matches!(
                    CALLS.get(slot.call as usize),
                    Some((_, CallKind::Lock { .. }))
                )
        };
        let locking = pulse.slots.iter().filter(is_locking);
        let mut reader = Reader {
            rank,
            being_locked: locking.map(|slot| slot.operations[0].handle).collect(),
            space,
            wanted,
            peers: HashMap::new(),
            sites: HashMap::new(),
            record: Record {
                world_size: header.size.unsigned_abs(),
                thread_multiple: header.flags & RecordHeader::THREAD_MULTIPLE != 0,
                finalized: header.flags & RecordHeader::FINALIZED != 0,
                failure: failure(&header.failure),
                ..Record::default()
            },
        };
        let tables = reader.tables(&pulse);
        let after = RecordSummary::read(&space.memory, address)?;
        let stood_still = after.moves() == pulse.moves() && after.header.flags == header.flags;
        // A rank that MPI numbers otherwise than its launcher does names its peers otherwise too.
        let numbers_agree = u32::try_from(header.rank) == Ok(rank.0);
        reader.record.complete = tables.is_some()
            && stood_still
            && numbers_agree
            && header.flags & RecordHeader::INCOMPLETE == 0;
        let (communicators, calls) = tables.unwrap_or_default();
        Some(Self {
            pulse,
            record: reader.record,
            communicators,
            calls,
        })
    }
}

impl Reader<'_> {
    fn tables(
        &mut self,
        pulse: &RecordSummary,
    ) -> Option<(
        BTreeMap<CommunicatorId, Communicator>,
        BTreeMap<Pid, ActiveCall>,
    )> {
        let (memory, header) = (&self.space.memory, &pulse.header);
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
                    sent: tallies(&channel.sent),
                    received: tallies(&channel.received),
                    last_send: self
                        .site(channel.last_site)
                        .map(|site| (channel.last_tag as i32, site)),
                };
                (self.record.channels).insert((CommunicatorId(channel.object), peer), converted);
            }
        }

        let mut by_handle = HashMap::new();
        for raw in read_table::<Raw>(memory, header.operations, MAX_ITEMS)? {
            if raw.kind != Raw::NONE {
                let status = self.add(&raw);
                // Two under one handle: one is finished, and we cannot tell which is meant.
                by_handle
                    .entry(raw.handle)
                    .and_modify(|s| *s = Status::Unknown)
                    .or_insert(status);
            }
        }

        let mut slots: Vec<_> = pulse.slots.iter().collect();
        slots.sort_by_key(|slot| slot.depth);
        let mut calls = BTreeMap::new();
        for slot in slots
            .into_iter()
            .filter(|slot| slot.inside != 0 || (slot.depth == 0 && traits(slot).1))
        {
            let mut call = self.call(slot, &by_handle)?;
            let is_finalize =
                matches!(CALLS.get(slot.call as usize), Some((_, CallKind::Finalize)));
            call.has_unknown |= is_finalize && !pulse.is_finalizing();
            calls.insert(Pid(slot.tid), call);
        }
        Some((communicators, calls))
    }

    fn call(&mut self, slot: &CallSlot, by_handle: &HashMap<u64, Status>) -> Option<ActiveCall> {
        let handles = read_table::<u64>(&self.space.memory, slot.handles, MAX_ITEMS)?;
        let requests =
            handles
                .into_iter()
                .filter(|&handle| handle != 0)
                .map(|handle| match handle {
                    layout::FINISHED_REQUEST => Status::Ready,
                    _ => by_handle.get(&handle).copied().unwrap_or(Status::Unknown),
                });
        let mut statuses: Vec<_> = requests.collect();
        let kind = CALLS.get(slot.call as usize)?.1;
        for raw in slot.operations.iter().filter(|raw| raw.kind != Raw::NONE) {
            statuses.push(match kind {
                CallKind::Collective(call) if call.request.is_some() => Status::Ready,
                // It has the lock, and waits for its accesses.
                CallKind::Flush { .. } if self.is_granted(raw) => Status::Unknown,
                _ if raw.kind == Raw::LOCK => by_handle
                    .get(&raw.handle)
                    .copied()
                    .unwrap_or(Status::Unknown),
                _ => self.add(raw),
            });
        }
        let (any, polls) = traits(slot);
        let pending = statuses.iter().filter_map(|status| match status {
            Status::Pending(index) => Some(*index),
            _ => None,
        });
        Some(ActiveCall {
            call: name(slot.call)?,
            any,
            polls,
            operations: pending.collect(),
            has_ready: statuses.contains(&Status::Ready),
            has_unknown: statuses.contains(&Status::Unknown),
        })
    }

    fn add(&mut self, raw: &Raw) -> Status {
        let (has, number) = (|flag| raw.flags & flag != 0, raw.number);
        let kind = match raw.kind {
            _ if has(Raw::INACTIVE) => return Status::Inactive,
            Raw::LOCAL => return Status::Ready,
            _ if !self.peers.contains_key(&raw.object) => return Status::Unknown,
            Raw::SEND if has(Raw::BUFFERED) => return Status::Ready,
            Raw::SEND => OperationKind::Send {
                synchronous: has(Raw::SYNCHRONOUS),
                number,
            },
            Raw::RECEIVE => OperationKind::Receive {
                deferrable: has(Raw::DEFERRABLE),
                order: number,
            },
            Raw::PROBE => OperationKind::Probe,
            Raw::COLLECTIVE => OperationKind::Collective { number },
            Raw::LOCK => OperationKind::Lock {
                exclusive: has(Raw::EXCLUSIVE),
                granted: self.is_granted(raw) && !self.being_locked.contains(&raw.handle),
            },
            _ => return Status::Unknown,
        };
        let object = CommunicatorId(raw.object);
        // Until it is completed, nobody knows whether the cancelling worked.
        if has(Raw::CANCELLED) {
            self.record.objects.entry(object).or_default().uncounted = true;
            return Status::Ready;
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
            bytes: raw.bytes,
            site: self.site(raw.site),
        };
        self.record.operations.push(operation);
        Status::Pending(self.record.operations.len() as u32 - 1)
    }

    /// Of a lock whose call has returned. A lock on the rank's own memory may not be put off.
    fn is_granted(&self, lock: &Raw) -> bool {
        lock.flags & Raw::GRANTED != 0 || self.peer(lock.object, lock.peer) == Peer::Rank(self.rank)
    }

    fn object(&mut self, object: &MpiObject) -> Option<(CommunicatorId, Communicator)> {
        let side = |first: u32, length: u32| match object.members {
            0 => (length <= MAX_RANKS).then_some(Group::World(length)),
            members => {
                let table = RawArray {
                    address: members.wrapping_add(4 * u64::from(first)),
                    length: length.into(),
                };
                let ranks = read_table::<i32>(&self.space.memory, table, MAX_RANKS as usize)?;
                let valid = |rank: i32| {
                    u32::try_from(rank)
                        .ok()
                        .filter(|&n| n < MAX_RANKS)
                        .map(Rank)
                };
                Some(Group::Listed(ranks.into_iter().map(valid).collect()))
            }
        };
        let local = side(0, object.local_size)?;
        let remote = match object.remote_size {
            0 => None,
            size => Some(side(object.local_size, size)?),
        };
        let given = String::from_utf8_lossy(object.name.split(|&byte| byte == 0).next()?);
        let origin = name(object.origin)?;
        let noun = match origin.name() {
            call if call.starts_with("MPI_Win_") => "window",
            call if call.starts_with("MPI_File_") => "file",
            _ => "communicator",
        };
        let label = if given.is_empty() {
            format!("a {noun} from {}", origin.name())
        } else {
            given.into_owned()
        };
        let communicator = local.describe(remote.as_ref(), label);
        self.peers.insert(object.id, remote.unwrap_or(local));

        let remembered = object
            .collectives
            .saturating_sub(HISTORY_LENGTH as u64 - 1)
            .max(1)..=object.collectives;
        let history = remembered.map(|number| {
            let entry = object.history[number as usize % HISTORY_LENGTH];
            Some(Collective {
                call: name(entry.call)?,
                root: match self.peer(object.id, entry.root) {
                    Peer::Rank(root) => Some(root),
                    _ => None,
                },
                site: self.site(entry.site),
            })
        });
        let state = ObjectState {
            uncounted: object.flags & MpiObject::UNCOUNTED != 0,
            forming: object.flags & MpiObject::FORMING != 0,
            collectives: object.collectives,
            history: history.collect::<Option<_>>()?,
        };
        self.record.objects.insert(CommunicatorId(object.id), state);
        Some((CommunicatorId(object.id), communicator))
    }

    fn peer(&self, object: u64, index: i32) -> Peer {
        (self.peers.get(&object)).map_or(Peer::Unknown, |group| group.peer(index))
    }

    /// None for a call that came through a language binding, which is no line of the user's.
    fn site(&mut self, return_address: u64) -> Option<CodeAddress> {
        *self.sites.entry(return_address).or_insert_with(|| {
            if let Some(line) = python::recorded_line(return_address, &self.space.memory) {
                return Some(self.wanted.add_line(line));
            }
            let place = self.space.place(return_address.checked_sub(1)?)?;
            (place.binary.module.role != ModuleRole::Mpi).then(|| {
                self.wanted.add(&place);
                place.address()
            })
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Pending(u32),
    Ready,
    Inactive,
    Unknown,
}

pub(super) fn name(call: u32) -> Option<MpiCall> {
    MpiCall::from_symbol(&format!("MPI_{}", CALLS.get(call as usize)?.0))
}

fn tallies(buckets: &[layout::TagSums]) -> BTreeMap<u32, MessageCounts> {
    let used = (0..).zip(buckets).filter(|(_, tally)| tally.count != 0);
    used.map(
        |(
            bucket,
            &layout::TagSums {
                count,
                tags,
                squares,
            },
        )| {
            (
                bucket,
                MessageCounts {
                    count,
                    tags,
                    squares,
                },
            )
        },
    )
    .collect()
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
