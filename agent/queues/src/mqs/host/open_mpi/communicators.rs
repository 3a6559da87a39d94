//! Open MPI's communicators. Its queue library gets world ranks wrong on intercommunicators and
//! across hosts, and from version 5 on gets names wrong, so those are read here.

use std::collections::{BTreeMap, HashMap};

use whyhang_model::{MAX_RANKS, Rank};
use whyhang_target::memory::Memory;

use crate::group::RankGroup;
use crate::mqs::host::target::TargetRank;
use crate::rank_queues::LocalCommunicator;
use crate::rank_queues::MAX_COMMUNICATORS;

const INTER: i32 = 0x1;
/// It has members of another job.
const DYNAMIC: i32 = 0x8;

pub struct TableEntry {
    pub address: u64,
    pub comm: LocalCommunicator,
    /// Only there to carry an intercommunicator's collectives.
    is_internal: bool,
}

/// By their index in the library's table, which its queue library uses as their id.
pub struct CommunicatorTable(pub BTreeMap<u64, TableEntry>);

impl CommunicatorTable {
    pub fn read(target: &TargetRank) -> Option<Self> {
        let layout = target.layout("ompi_communicator_t")?;
        let fields = [
            "c_name",
            "c_contextid",
            "c_flags",
            "c_local_group",
            "c_remote_group",
            "c_local_comm",
        ];
        let [name, context, flags, local, remote, helper] =
            target.offsets("ompi_communicator_t", fields)?;
        let is_version_5 = layout.offsets.contains_key("c_index");
        let [size, free, slots] =
            target.offsets("opal_pointer_array_t", ["size", "number_free", "addr"])?;
        let table = target.symbol("ompi_mpi_communicators")?;
        let (size, slots) = (target.int(table, size)?, target.word(table, slots)?);
        let count = size.checked_sub(target.int(table, free)?)?;
        let filled = (0..u64::try_from(size).ok()?)
            .map_while(|index| Some((index, target.word(slots, 8 * index)?)));
        let filled = filled.filter(|&(_, address)| address != 0);

        let null = target.symbol("ompi_mpi_comm_null");
        let world = target.symbol("ompi_mpi_comm_world")?;
        let mut groups = GroupReader::new(target, target.word(world, local)?)?;
        let (mut entries, mut helpers) = (BTreeMap::new(), Vec::new());
        for (index, address) in filled.take((count as usize).min(MAX_COMMUNICATORS)) {
            // While an id is being agreed on, its slot holds the parent or a communicator that is
            // not ready.
            let own_index = layout.offsets.get("c_index").copied().unwrap_or(context);
            if Some(address) == null || target.int(address, own_index) != Some(index as i32) {
                continue;
            }
            let flags = target.int(address, flags)?;
            let mut group = |field| groups.read(target.word(address, field)?, flags & DYNAMIC != 0);
            let (name, context) = match is_version_5 {
                true => (
                    target.word(address, name)?,
                    [
                        target.word(address, context)?,
                        target.word(address, context + 8)?,
                    ],
                ),
                false => (address.wrapping_add(name), [index, 0]),
            };
            let comm = LocalCommunicator {
                handles: Vec::new(),
                name: target.memory.string(name, 64),
                context,
                local: group(local)?,
                remote: if flags & INTER != 0 {
                    Some(group(remote)?)
                } else {
                    None
                },
                operations: Vec::new(),
            };
            helpers.extend(target.word(address, helper).filter(|_| flags & INTER != 0));
            let is_internal = false;
            entries.insert(
                index,
                TableEntry {
                    address,
                    comm,
                    is_internal,
                },
            );
        }
        helpers.sort_unstable();
        for entry in entries.values_mut() {
            entry.is_internal = helpers.binary_search(&entry.address).is_ok();
        }
        Some(Self(entries))
    }

    pub fn into_communicators(self) -> Vec<LocalCommunicator> {
        let entries = self.0.into_values();
        let shown = entries.filter(|entry| !entry.is_internal || !entry.comm.operations.is_empty());
        shown.map(|entry| entry.comm).collect()
    }
}

struct GroupReader<'a> {
    target: &'a TargetRank<'a>,
    offsets: [u64; 2],
    /// Where a process's job id lies; its rank follows.
    process_name: u64,
    world: u64,
    own_job: u32,
    known: HashMap<u64, RankGroup>,
}

impl<'a> GroupReader<'a> {
    fn new(target: &'a TargetRank<'a>, world: u64) -> Option<Self> {
        let offsets = target.offsets("ompi_group_t", ["grp_proc_count", "grp_proc_pointers"])?;
        let [process_name] = target.offsets("opal_proc_t", ["proc_name"])?;
        let own = target.word(target.symbol("ompi_proc_local_proc")?, 0)?;
        Some(Self {
            target,
            offsets,
            process_name,
            world,
            own_job: target.int(own, process_name)? as u32,
            known: HashMap::new(),
        })
    }

    fn read(&mut self, address: u64, has_other_jobs: bool) -> Option<RankGroup> {
        if let Some(group) = self.known.get(&address) {
            return Some(group.clone());
        }
        let (target, [count, members]) = (self.target, self.offsets);
        let count = u32::try_from(target.int(address, count)?)
            .ok()
            .filter(|&n| n <= MAX_RANKS)?;
        if address == self.world {
            return Some(RankGroup::World(count));
        }
        let members = target.word(address, members)?;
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
                    .word(member, self.process_name)
                    .map(|name| (name as u32, name >> 32))?,
            };
            let is_ours = (!has_other_jobs || job == self.own_job) && rank < MAX_RANKS.into();
            Some(is_ours.then_some(Rank(rank as u32)))
        };
        let group = RankGroup::Listed((0..count.into()).map(rank).collect::<Option<_>>()?);
        self.known.insert(address, group.clone());
        Some(group)
    }
}
