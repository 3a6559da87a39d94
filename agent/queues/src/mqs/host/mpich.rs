//! MPICH's ch3 device.
//!
//! Its queue library has no groups, gives element counts for lengths, and omits blocking sends and
//! collectives. So it supplies the communicators, the requests behind its entries are read here,
//! and the two must agree. For an MPICH whose types differ, the library's report is used as it is,
//! with a gap.

use std::collections::{BTreeMap, HashMap, HashSet};

use whyhang_model::gap::QueueReason;
use whyhang_model::{Communicator, MAX_RANKS, Purpose, Queue, Rank, Tag};

use super::generic;
use super::library::{MqsLibrary, MqsSession};
use super::target::TargetRank;
use crate::group::RankGroup;
use crate::rank_queues::MAX_ENTRIES;
use crate::rank_queues::QueueEntry;
use crate::rank_queues::RankQueues;
use crate::rank_queues::{Handle, LocalCommunicator};

/// The lowest bit of a context id marks collective traffic.
const COLLECTIVE: u16 = 1;
/// The next three mark the internal communicators that belong to a user's.
const INTERNAL: u16 = 0b1110;
const INTERCOMMUNICATOR: i32 = 1;
const SEND_REQUEST: i32 = 1;
const RECEIVE_REQUEST: i32 = 2;
const OBJECTS_PER_BLOCK: u64 = 1024;

pub fn read(library: &MqsLibrary, target: &TargetRank) -> Result<RankQueues, QueueReason> {
    let session = MqsSession::start(library, target)?;
    let reader = Ch3Reader::new(target);
    // The library's id of a communicator is its address, which differs between ranks.
    let (mut listed, mut gaps) = (BTreeMap::new(), Vec::new());
    session.communicators(|communicator| {
        let mut comm =
            generic::describe(&session, communicator).ok_or_else(|| target.inconsistent())?;
        comm.name.retain(|_| communicator.name() != "--unnamed--");
        // It goes through all requests for each communicator, so one has to do for the comparison.
        let is_wanted = reader.is_none() || comm.name == Communicator::WORLD;
        for queue in [Queue::Send, Queue::Receive, Queue::Unexpected]
            .into_iter()
            .filter(|_| is_wanted)
        {
            let mut found = Vec::new();
            let known = session.operations(queue, |entry| {
                let operation = generic::operation(entry, queue, &comm.local);
                found.extend(operation.map(|all| QueueEntry { bytes: None, ..all }));
            })?;
            comm.operations.append(&mut found);
            gaps.extend((!known).then_some(QueueReason::QueueNotReported(queue)));
        }
        listed.insert(communicator.unique_id, comm);
        Ok(())
    })?;

    if !listed.values().any(|comm| comm.name == Communicator::WORLD) {
        return Err(QueueReason::MpiNotInitialized);
    }
    let Some(reader) = reader else {
        gaps.push(QueueReason::MpichDeviceIsNotCh3);
        return RankQueues::new(listed.into_values().collect(), gaps);
    };
    RankQueues::new(
        reader
            .complete(listed)
            .ok_or_else(|| target.inconsistent())?,
        Vec::new(),
    )
}

struct Ch3Reader<'a> {
    target: &'a TargetRank<'a>,
    communicator: [u64; 7],
    request: [u64; 11],
    pool: [u64; 5],
    /// A table's entries, and an entry's process group and rank.
    connection: [u64; 3],
    datatype_size: u64,
    own_group: u64,
}

impl<'a> Ch3Reader<'a> {
    fn new(target: &'a TargetRank<'a>) -> Option<Self> {
        if target.request.is_closed {
            return None;
        }
        let communicator = [
            "context_id",
            "recvcontext_id",
            "comm_kind",
            "remote_size",
            "dev.vcrt",
            "local_size",
            "dev.local_vcrt",
        ];
        let request = [
            "dev.match.parts.context_id",
            "dev.match.parts.rank",
            "dev.match.parts.tag",
            "dev.user_count",
            "dev.datatype",
            "status.count_lo",
            "status.count_hi_and_cancelled",
            "next",
            "kind",
            "ref_count",
            "cc",
        ];
        let pool = ["size", "direct", "direct_size", "indirect", "indirect_size"];
        let [entries] = target.offsets("MPIDI_VCRT", ["vcr_table"])?;
        let [group, rank] = target.offsets("MPIDI_VC", ["pg", "pg_rank"])?;
        let [own_group] = target.offsets("MPIDI_Process", ["my_pg"])?;
        Some(Self {
            target,
            communicator: target.offsets("MPIR_Comm", communicator)?,
            request: target.offsets("MPIR_Request", request)?,
            pool: target.offsets("MPIR_Object_alloc_t", pool)?,
            connection: [entries, group, rank],
            datatype_size: target.offsets("MPIR_Datatype", ["size"])?[0],
            own_group: target.word(target.symbol("MPIDI_Process")?, own_group)?,
        })
    }

    fn complete(&self, listed: BTreeMap<u64, LocalCommunicator>) -> Option<Vec<LocalCommunicator>> {
        let (target, [send_context, receive_context, ..]) = (self.target, self.communicator);
        let (mut comms, mut reported) = (BTreeMap::new(), 0);
        let mut by_address = HashMap::new();
        for (address, comm) in listed {
            reported += comm
                .operations
                .iter()
                .filter(|o| o.queue != Queue::Send)
                .count();
            let sends_on = target.short(address, send_context)? as u16;
            let receives_on = target.short(address, receive_context)? as u16;
            // One that is still being made has no connections yet.
            if let Some(mut comm) = self.describe(address, comm.name) {
                // Each side of an intercommunicator receives on the context that the other sends on.
                comm.context = [
                    sends_on.min(receives_on).into(),
                    sends_on.max(receives_on).into(),
                ];
                comms.insert(receives_on, comm);
                by_address.insert(address, receives_on);
            }
        }

        let [context, .., next, _, _, _] = self.request;
        let [owner] = target.offsets("MPIR_Request", ["comm"])?;
        let mut found = Vec::new();
        for (queue, symbol) in [
            (Queue::Receive, "MPID_Recvq_posted_head_ptr"),
            (Queue::Unexpected, "MPID_Recvq_unexpected_head_ptr"),
        ] {
            let mut request = target.word(target.word(target.symbol(symbol)?, 0)?, 0)?;
            while request != 0 && found.len() <= MAX_ENTRIES {
                let context = target.short(request, context)? as u16;
                found.push((queue, request, Some(context & !COLLECTIVE)));
                request = target.word(request, next)?;
            }
        }
        // A receive that is on neither list has met its message.
        let listed: HashSet<_> = found.iter().map(|&(_, request, _)| request).collect();
        for (queue, request) in self
            .unfinished()?
            .into_iter()
            .filter(|(_, at)| !listed.contains(at))
        {
            found.push((
                queue,
                request,
                by_address.get(&target.word(request, owner)?).copied(),
            ));
        }

        for (queue, request, key) in found {
            // A message may arrive before its communicator exists here.
            let Some((key, comm)) = key.and_then(|key| Some((key, comms.get(&key)?))) else {
                continue;
            };
            let matched = queue == Queue::Receive && !listed.contains(&request);
            let operation = self.operation(request, queue, matched, comm.peers())?;
            let is_reported = operation.purpose == Purpose::PointToPoint
                && listed.contains(&request)
                && comm.name == Communicator::WORLD;
            reported = reported.checked_sub(is_reported.into())?;
            let parent = Some(key & !INTERNAL).filter(|parent| comms.contains_key(parent));
            comms
                .get_mut(&parent.unwrap_or(key))?
                .operations
                .push(operation);
        }
        comms.retain(|key, comm| {
            !comm.operations.is_empty() || (key & INTERNAL == 0 && comm.name != "MPI_ICOMM_WORLD")
        });
        (reported == 0).then(|| comms.into_values().collect())
    }

    fn describe(&self, address: u64, name: String) -> Option<LocalCommunicator> {
        let (target, [_, _, kind, size, table, local_size, local_table]) =
            (self.target, self.communicator);
        let group = |size, table| {
            let size = u32::try_from(target.int(address, size)?)
                .ok()
                .filter(|&n| n <= MAX_RANKS)?;
            match name == Communicator::WORLD {
                true => Some(RankGroup::World(size)),
                false => self.group(target.word(address, table)?, size),
            }
        };
        let (local, remote) = match target.int(address, kind)? {
            INTERCOMMUNICATOR => (group(local_size, local_table)?, Some(group(size, table)?)),
            _ => (group(size, table)?, None),
        };
        // Every object starts with its handle, which is the same in Fortran.
        let handle = target.int(address, 0)?;
        Some(LocalCommunicator {
            handles: vec![
                Handle::C(handle.cast_unsigned().into()),
                Handle::Fortran(handle),
            ],
            name,
            context: [0; 2],
            local,
            remote,
            operations: Vec::new(),
        })
    }

    fn group(&self, table: u64, size: u32) -> Option<RankGroup> {
        let (target, [entries, group, rank]) = (self.target, self.connection);
        let member = |index: u64| {
            let connection = target.word(table, entries + 8 * index)?;
            let rank = u32::try_from(target.int(connection, rank)?)
                .ok()
                .filter(|&n| n < MAX_RANKS)?;
            Some((target.word(connection, group)? == self.own_group).then_some(Rank(rank)))
        };
        (0..size.into())
            .map(member)
            .collect::<Option<_>>()
            .map(RankGroup::Listed)
    }

    fn operation(
        &self,
        request: u64,
        queue: Queue,
        matched: bool,
        peers: &RankGroup,
    ) -> Option<QueueEntry> {
        let (target, [context, rank, tag, count, datatype, low, high, ..]) =
            (self.target, self.request);
        let (mut rank, mut tag) = (
            target.short(request, rank)?.into(),
            target.int(request, tag)?,
        );
        if matched {
            let [source, actual] =
                target.offsets("MPIR_Request", ["status.MPI_SOURCE", "status.MPI_TAG"])?;
            (rank, tag) = (target.int(request, source)?, target.int(request, actual)?);
        }
        let bytes = match queue == Queue::Unexpected || matched {
            true => {
                let [low, high] = [target.int(request, low)?, target.int(request, high)?]
                    .map(|half| u64::from(half as u32));
                Some(high >> 1 << 32 | low)
            }
            false => (self.datatype_size(target.int(request, datatype)? as u32))
                .and_then(|size| size.checked_mul(target.word(request, count)?)),
        };
        Some(QueueEntry {
            queue,
            purpose: match target.short(request, context)? as u16 & COLLECTIVE {
                0 => Purpose::PointToPoint,
                _ => Purpose::Collective,
            },
            peer: peers.peer(rank),
            tag: if tag < 0 { Tag::Any } else { Tag::Value(tag) },
            bytes,
            matched,
            holds_sender: false,
        })
    }

    /// A handle's top two bits say whether it is built in, or where in its pool the object lies.
    fn datatype_size(&self, handle: u32) -> Option<u64> {
        let (target, [size, direct, _, indirect, _]) = (self.target, self.pool);
        let (pool, index) = (
            target.symbol("MPIR_Datatype_mem")?,
            u64::from(handle & 0x03ff_ffff),
        );
        let (block, index) = match handle >> 30 {
            1 => return Some((handle >> 8 & 0xff).into()),
            2 => (target.word(pool, direct)?, index),
            _ => (
                target.word(target.word(pool, indirect)?, 8 * (index >> 12))?,
                index & 0xfff,
            ),
        };
        let offset = index.wrapping_mul(target.int(pool, size)? as u64);
        target.word(block.wrapping_add(offset), self.datatype_size)
    }

    /// The debugger's send queue has only nonblocking sends, so the pool of requests is searched.
    fn unfinished(&self) -> Option<Vec<(Queue, u64)>> {
        let (target, [size, direct, direct_count, indirect, block_count]) =
            (self.target, self.pool);
        let [.., kind, references, unfinished] = self.request;
        let pool = target.symbol("MPIR_Request_mem")?;
        let number = |field| {
            u64::try_from(target.int(pool, field)?)
                .ok()
                .filter(|&n| n <= 1 << 16)
        };
        let mut blocks = vec![(target.word(pool, direct)?, number(direct_count)?)];
        for index in 0..number(block_count)? {
            let block = target.word(target.word(pool, indirect)?, 8 * index)?;
            blocks.push((block, OBJECTS_PER_BLOCK));
        }
        let (size, mut found) = (number(size)?, Vec::new());
        for (block, count) in blocks {
            for request in (0..count).map(|index| block.wrapping_add(index * size)) {
                let queue = match target.int(request, kind)? {
                    SEND_REQUEST => Queue::Send,
                    RECEIVE_REQUEST => Queue::Receive,
                    _ => continue,
                };
                if target.int(request, references)? > 0 && target.int(request, unfinished)? > 0 {
                    found.push((queue, request));
                }
            }
        }
        Some(found)
    }
}
