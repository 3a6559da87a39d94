//! A rank's communicators, and the one to which a message's context id leads.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::binary::mpi_library::Abi;
use whyhang_model::gap::QueueReason;
use whyhang_model::{Peer, Purpose, Queue, Rank, Tag};
use whyhang_recorder_abi::standard;
use whyhang_target::memory::Memory;

use super::netmod::{NetworkEntry, NetworkPeer};
use super::pool::{NEXT_FREE, PoolLayout, REFERENCES};
use super::process::Process;
use super::rank_map::{MapLayout, RankMap};
use super::target::{Result, Target};
use crate::group::RankGroup;
use crate::rank_queues::{Handle, LocalCommunicator, MAX_COMMUNICATORS, QueueEntry};

pub const WORLD_HANDLE: u32 = 0x4400_0000;
pub const SELF_HANDLE: u32 = WORLD_HANDLE + 1;
pub const SELF_CONTEXT: u32 = 1 << 4;

/// The lowest bit of a context id marks collective traffic.
const COLLECTIVE: u32 = 1;
/// The next three mark the hidden communicators that belong to a user's: those of its node, of the
/// nodes' first ranks, and of its own side.
const HIDDEN: u32 = 0b1110;
const MAX_NAME_BYTES: usize = 128;
/// Of all irregular communicators together: 32 of a million ranks.
const MAX_MEMBERS: u64 = 1 << 25;

#[derive(Serialize, Deserialize)]
pub struct CommunicatorLayout {
    pub pool: PoolLayout,
    /// `MPIR_Comm_builtin`: the world, the rank alone, and in some releases a private world.
    pub built_in: u64,
    /// The context id of sends, which that of receives follows.
    pub context_id: u64,
    pub has_wide_context: bool,
    pub rank: u64,
    pub local_size: u64,
    pub name: u64,
    pub map: MapLayout,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Communicator {
    sends_on: u32,
    receives_on: u32,
    local: RankMap,
    remote: Option<RankMap>,
}

/// Each table is by the context id of receives.
pub struct Communicators<'a, M> {
    layout: &'a CommunicatorLayout,
    target: &'a Target<'a, M>,
    process: &'a Process,
    /// With the hidden ones.
    live: HashMap<u32, Communicator>,
    /// From the context id on which an intercommunicator sends.
    senders: HashMap<u32, Vec<u32>>,
    private_world: Option<u32>,
    freed: Vec<u64>,
    listed_members: u64,
    users: BTreeMap<u32, LocalCommunicator>,
}

impl CommunicatorLayout {
    /// Then none of the pool's later objects has been used either.
    pub fn was_never_used(&self, target: &Target<impl Memory>, address: u64) -> Result<bool> {
        Ok(target.int(address, self.local_size)? == 0 && target.int(address, REFERENCES)? == 0)
    }
}

impl<'a, M: Memory> Communicators<'a, M> {
    pub fn read(
        layout: &'a CommunicatorLayout,
        target: &'a Target<'a, M>,
        process: &'a Process,
    ) -> Result<Self> {
        let mut all = Self {
            layout,
            target,
            process,
            live: HashMap::new(),
            senders: HashMap::new(),
            private_world: None,
            freed: Vec::new(),
            listed_members: 0,
            users: BTreeMap::new(),
        };
        all.add_built_in()?;
        let (used, freed) = all.used_objects()?;
        for address in used {
            if freed.contains(&address) || target.int(address, REFERENCES)? <= 0 {
                all.freed.push(address);
            } else if let Some(comm) = all.describe(address)? {
                all.add(comm, Some(address))?;
            }
        }
        Ok(all)
    }

    /// The first two are known without their objects, which `MPI_Finalize` releases early.
    fn add_built_in(&mut self) -> Result<()> {
        let (start, size) = (self.layout.built_in, self.layout.pool.object_size);
        let [world, own, private] =
            [0, 1, 2].map(|index| self.target.variable(start + index * u64::from(size)));
        let intra = |context, local| Communicator {
            sends_on: context,
            receives_on: context,
            local,
            remote: None,
        };
        let everybody = RankMap::consecutive(0, self.process.size);
        self.add(intra(0, everybody), Some(world))?;
        let alone = RankMap::consecutive(self.process.rank, 1);
        self.add(intra(SELF_CONTEXT, alone), Some(own))?;
        if self.target.int(private, REFERENCES)? > 0 {
            let (offset, is_wide) = (self.layout.context_id, self.layout.has_wide_context);
            let context = self.target.context_id(private, offset, is_wide)?;
            self.live
                .entry(context)
                .or_insert(intra(context, everybody));
            self.private_world = Some(context);
        }
        Ok(())
    }

    /// Those that have ever been handed out, and those of them that are on the free list. MPICH 5
    /// frees hidden communicators without dropping their count of references.
    fn used_objects(&self) -> Result<(Vec<u64>, HashSet<u64>)> {
        let (target, pool) = (self.target, self.layout.pool.read(self.target)?);
        let mut used = Vec::new();
        for address in pool.objects() {
            if self.layout.was_never_used(target, address)? {
                break;
            }
            if used.len() == 4 * MAX_COMMUNICATORS {
                return Err(QueueReason::TooManyEntries);
            }
            used.push(address);
        }
        let is_used = HashSet::<u64>::from_iter(used.iter().copied());
        let (mut freed, mut next) = (HashSet::new(), pool.first_free);
        while is_used.contains(&next) {
            if !freed.insert(next) {
                return Err(target.inconsistent());
            }
            next = target.word(next, NEXT_FREE)?;
        }
        match pool.in_use {
            Some(count) if count as usize != used.len() - freed.len() => Err(target.inconsistent()),
            _ => Ok((used, freed)),
        }
    }

    /// None for one that is still being made, whose fields may be left from an earlier one.
    fn describe(&self, address: u64) -> Result<Option<Communicator>> {
        let (target, layout) = (self.target, self.layout);
        let is_wide = layout.has_wide_context;
        let receiving = layout.context_id + if is_wide { 4 } else { 2 };
        let sends_on = target.context_id(address, layout.context_id, is_wide)?;
        let receives_on = target.context_id(address, receiving, is_wide)?;
        let size = target.int(address, layout.local_size)?;
        if size <= 0 || receives_on == 0 || (sends_on | receives_on) & COLLECTIVE != 0 {
            return Ok(None);
        }
        let Some((local, remote)) = layout.map.read(target, address)? else {
            return Ok(None);
        };
        let rank = target.int(address, layout.rank)?.cast_unsigned();
        let own = Some(Rank(self.process.rank));
        let is_complete = local.size == size.cast_unsigned()
            && rank < local.size
            && local.member(target, rank, self.process.size)? == own;
        Ok(is_complete.then_some(Communicator {
            sends_on,
            receives_on,
            local,
            remote,
        }))
    }

    /// `address` is that of its object, unless it has been freed.
    fn add(&mut self, comm: Communicator, address: Option<u64>) -> Result<()> {
        let (target, context) = (self.target, comm.receives_on);
        if self.live.insert(context, comm).is_some() {
            return Err(target.inconsistent());
        }
        self.senders.entry(comm.sends_on).or_default().push(context);
        if context & HIDDEN != 0 {
            return Ok(());
        }
        let sides = [comm.local].into_iter().chain(comm.remote);
        let listed = sides.filter(|side| !side.is_start_of_world());
        self.listed_members += listed.map(|side| u64::from(side.size)).sum::<u64>();
        if self.listed_members > MAX_MEMBERS {
            return Err(QueueReason::TooManyEntries);
        }
        let group = |side: RankMap| side.group(target, self.process.size);
        let mut described = LocalCommunicator {
            name: String::new(),
            handles: Vec::new(),
            // Each side of an intercommunicator receives on the context that the other sends on.
            context: [context.min(comm.sends_on), context.max(comm.sends_on)].map(u64::from),
            local: group(comm.local)?,
            remote: comm.remote.map(group).transpose()?,
            operations: Vec::new(),
        };
        if let Some(address) = address {
            let name = address.wrapping_add(self.layout.name);
            described.name = target.memory.string(name, MAX_NAME_BYTES);
            let handle = target.int(address, 0)?;
            let in_c = Handle::C(match (target.abi, handle.cast_unsigned()) {
                (Abi::Standard, WORLD_HANDLE) => standard::WORLD,
                (Abi::Standard, SELF_HANDLE) => standard::SELF,
                (Abi::Standard, _) => address,
                (_, own) => own.into(),
            });
            described.handles = vec![in_c, Handle::Fortran(handle)];
        }
        self.users.insert(context, described);
        Ok(())
    }

    /// On MPICH 4.0, a receive over UCX does not keep its communicator from being freed. That is
    /// still known if its object has not been used again, and has no table on the heap.
    fn recover(&mut self, context: u32) -> Result<()> {
        let described = self.freed.iter().map(|&address| self.describe(address));
        let mut found = (described.flatten().flatten()).filter(|it| it.receives_on == context);
        let is_regular = |comm: &Communicator| {
            matches!(self.layout.map, MapLayout::Device(_))
                && comm.local.is_regular()
                && comm.remote.is_none_or(|remote| remote.is_regular())
        };
        match found.next().filter(is_regular) {
            Some(first) if found.all(|other| other == first) => self.add(first, None),
            _ => Err(QueueReason::UnknownCommunicator),
        }
    }

    /// The context on which the communicator of a send receives. Several may send on the same one.
    pub fn of_send(&self, context_id: u32) -> Option<u32> {
        match self.senders.get(&(context_id & !COLLECTIVE))?[..] {
            [only] => Some(only | context_id & COLLECTIVE),
            _ => None,
        }
    }

    /// Adds it to the user's communicator. Its context id is one on which this rank receives.
    pub fn add_entry(&mut self, entry: &NetworkEntry) -> Result<()> {
        let own = entry.context_id & !COLLECTIVE;
        let parent = match own & !HIDDEN {
            context if Some(context) == self.private_world => 0,
            context => context,
        };
        if !self.users.contains_key(&parent) {
            match entry.queue {
                // A message may arrive before its communicator exists here, or after it was freed.
                Queue::Unexpected => return Ok(()),
                _ => self.recover(parent)?,
            }
        }
        let peers = (self.live.get(&own)).map(|comm| comm.remote.unwrap_or(comm.local));
        let peer = match (entry.peer, peers) {
            (NetworkPeer::Any, _) => Peer::Any,
            (NetworkPeer::InWorld(rank), _) if rank < self.process.size => Peer::Rank(Rank(rank)),
            (NetworkPeer::InCommunicator(index), Some(peers)) if index < peers.size => {
                let member = peers.member(self.target, index, self.process.size)?;
                member.map_or(Peer::Unknown, Peer::Rank)
            }
            // It was sent on an earlier or later communicator with the same context id.
            _ if entry.queue == Queue::Unexpected => Peer::Unknown,
            (NetworkPeer::Unknown, _) | (NetworkPeer::InCommunicator(_), None) => Peer::Unknown,
            _ => return Err(self.target.inconsistent()),
        };
        let purpose = match entry.context_id == parent {
            true => Purpose::PointToPoint,
            false => Purpose::Collective,
        };
        let tag_ub = self.process.tag_ub;
        let tag = match (entry.tag, purpose) {
            (Tag::Any, _) => Tag::Any,
            // The next bit marks collectives that have a user's tag, and any above it mark errors.
            (Tag::Value(tag), Purpose::Collective) => Tag::Value(tag & (tag_ub << 1 | 1)),
            (Tag::Value(tag), _) if (0..=tag_ub).contains(&tag) => Tag::Value(tag),
            // Those of a communicator of threads name the threads too.
            _ => return Err(QueueReason::UnknownCommunicator),
        };
        let user = self.users.get_mut(&parent);
        let user = user.ok_or(QueueReason::UnknownCommunicator)?;
        user.operations.push(QueueEntry {
            queue: entry.queue,
            purpose,
            peer,
            tag,
            bytes: entry.bytes,
            matched: entry.matched,
            holds_sender: entry.holds_sender,
        });
        Ok(())
    }

    pub fn reach_other_jobs(&self) -> bool {
        let mut sides = (self.users.values()).flat_map(|it| [&it.local, it.peers()]);
        sides.any(|side| match side {
            RankGroup::World(_) => false,
            RankGroup::Listed(members) => members.contains(&None),
        })
    }

    pub fn into_list(self) -> Vec<LocalCommunicator> {
        self.users.into_values().collect()
    }
}
