//! Open MPI's communicators. Its queue library gets world ranks wrong on intercommunicators and
//! across hosts, and from version 5 on gets names wrong, so those are read here.

use std::collections::{BTreeMap, HashMap};

use whyhang_model::{MAX_RANKS, Purpose, Rank};
use whyhang_target::memory::Memory;

use super::{CommunicatorLayout, OpenMpiRank, han};
use crate::group::RankGroup;
use crate::rank_queues::{Handle, LocalCommunicator, MAX_COMMUNICATORS};

const INTER: i32 = 0x1;
/// It has members of another job.
const DYNAMIC: i32 = 0x8;
/// The pmls have at most 20 bits for an index, and the table grows in steps.
const MAX_TABLE_SLOTS: u64 = 1 << 21;

pub struct TableEntry {
    pub address: u64,
    pub comm: LocalCommunicator,
    /// The index of the intercommunicator whose collectives it is only there to carry.
    serves: Option<u64>,
}

/// By their index in the library's table, which its queue library and its pml ucx use as their id.
pub struct CommunicatorTable(pub BTreeMap<u64, TableEntry>);

impl CommunicatorTable {
    pub fn read<M: Memory>(rank: &OpenMpiRank<M>, layout: &CommunicatorLayout) -> Option<Self> {
        let table = (rank.symbol)("ompi_mpi_communicators")?;
        let size = rank.int(table, layout.table_size)?;
        let slots = rank.word(table, layout.table_slots)?;
        let count = size.checked_sub(rank.int(table, layout.table_free)?)?;
        let filled = (0..u64::try_from(size).ok()?.min(MAX_TABLE_SLOTS))
            .map_while(|index| Some((index, rank.word(slots, 8 * index)?)));
        let filled = filled.filter(|&(_, address)| address != 0);

        let null = (rank.symbol)("ompi_mpi_comm_null");
        let mut groups = GroupReader::new(rank, layout)?;
        let (mut entries, mut helpers) = (BTreeMap::new(), HashMap::new());
        for (index, address) in filled.take((count as usize).min(MAX_COMMUNICATORS)) {
            // While an id is being agreed on, its slot holds the parent or a communicator that is
            // not ready.
            let own_index = layout.index.unwrap_or(layout.context);
            if Some(address) == null || rank.int(address, own_index) != Some(index as i32) {
                continue;
            }
            let flags = rank.int(address, layout.flags)?;
            let mut group = |field| groups.read(rank.word(address, field)?, flags & DYNAMIC != 0);
            let (name, context) = match layout.index {
                Some(_) => (
                    rank.word(address, layout.name)?,
                    [
                        rank.word(address, layout.context)?,
                        rank.word(address, layout.context.wrapping_add(8))?,
                    ],
                ),
                None => (address.wrapping_add(layout.name), [index, 0]),
            };
            let comm = LocalCommunicator {
                handles: vec![
                    Handle::C(address),
                    Handle::Fortran(rank.int(address, layout.fortran_index)?),
                ],
                name: rank.memory.string(name, 64),
                context,
                local: group(layout.local_group)?,
                remote: if flags & INTER != 0 {
                    Some(group(layout.remote_group)?)
                } else {
                    None
                },
                operations: Vec::new(),
            };
            if flags & INTER != 0 {
                helpers.insert(rank.word(address, layout.local_communicator)?, index);
            }
            let serves = None;
            entries.insert(
                index,
                TableEntry {
                    address,
                    comm,
                    serves,
                },
            );
        }
        for entry in entries.values_mut() {
            entry.serves = helpers.get(&entry.address).copied();
        }
        Some(Self(entries))
    }

    /// The traffic on Open MPI's own communicators goes to those on which the program has called the
    /// collectives.
    pub fn into_communicators<M: Memory>(
        mut self,
        rank: &OpenMpiRank<M>,
        layout: &CommunicatorLayout,
    ) -> Vec<LocalCommunicator> {
        let split_by_han = (self.0.iter()).filter_map(|(&index, entry)| {
            let first = entry.comm.operations.first()?;
            let parent = han::index_of_parent(&entry.comm.name)?;
            let is_hans = first.purpose == Purpose::Collective
                && han::holds(rank, layout, self.0.get(&parent)?.address, entry.address);
            is_hans.then_some((index, parent))
        });
        let helpers = (self.0.iter()).filter_map(|(&index, entry)| Some((index, entry.serves?)));
        // han may have split an intercommunicator's helper, so its own come first.
        for (index, parent) in Vec::from_iter(split_by_han.chain(helpers)) {
            if let Some((mut own, parent)) = self.0.remove(&index).zip(self.0.get_mut(&parent)) {
                parent.comm.operations.append(&mut own.comm.operations);
            }
        }
        self.0.into_values().map(|entry| entry.comm).collect()
    }
}

struct GroupReader<'a, M> {
    rank: &'a OpenMpiRank<'a, M>,
    layout: &'a CommunicatorLayout,
    world: u64,
    own_job: u32,
    known: HashMap<u64, RankGroup>,
}

impl<'a, M: Memory> GroupReader<'a, M> {
    fn new(rank: &'a OpenMpiRank<'a, M>, layout: &'a CommunicatorLayout) -> Option<Self> {
        let own = rank.word((rank.symbol)("ompi_proc_local_proc")?, 0)?;
        Some(Self {
            rank,
            layout,
            world: rank.word((rank.symbol)("ompi_mpi_comm_world")?, layout.local_group)?,
            own_job: rank.int(own, layout.process_name)? as u32,
            known: HashMap::new(),
        })
    }

    fn read(&mut self, address: u64, has_other_jobs: bool) -> Option<RankGroup> {
        if let Some(group) = self.known.get(&address) {
            return Some(group.clone());
        }
        let (target, layout) = (self.rank, self.layout);
        let count = u32::try_from(target.int(address, layout.group_size)?)
            .ok()
            .filter(|&n| n <= MAX_RANKS)?;
        if address == self.world {
            return Some(RankGroup::World(count));
        }
        let members = target.word(address, layout.group_members)?;
        let rank = |index: u64| {
            let member = target.word(members, 8 * index)?;
            // Until it first talks to a process on another host, a rank keeps only a placeholder:
            // the process's name, with the lowest bit set.
            let (job, rank) = match member & 1 {
                1 => (
                    (member as u32 & 0xffff_0000) | (member as u32 & 0xffff) >> 1,
                    member >> 32,
                ),
                _ => target
                    .word(member, layout.process_name)
                    .map(|name| (name as u32, name >> 32))?,
            };
            let is_ours = (!has_other_jobs || job == self.own_job) && rank < u64::from(MAX_RANKS);
            Some(is_ours.then_some(Rank(rank as u32)))
        };
        let group = RankGroup::Listed((0..count.into()).map(rank).collect::<Option<_>>()?);
        self.known.insert(address, group.clone());
        Some(group)
    }
}
