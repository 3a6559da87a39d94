//! Who the members of a group are, in linear time and without a message.
//!
//! `MPI_Group_translate_ranks` searches the second group for each rank. MPICH spares that search
//! for the world's group and Open MPI does not, so there the members are read from the group
//! itself.

use whyhang_recorder_containers::{Array, Map};

use super::abi::{LOWEST_HANDLE, MpiAbi};
use super::queries::Query;
use crate::sys::{Function, Pointer};

/// The fields of `ompi_group_t` in Open MPI 4 to 6, after the header that all its objects have.
const PROCESSES: usize = 16;
const FLAGS: usize = 24;
const DENSE: u32 = 4;
/// How each object begins if Open MPI was configured with `--enable-debug`.
const DEBUG_MAGIC: u64 = 0xdeaf_beed_deaf_beed;

/// How Open MPI's groups are read.
#[derive(Clone, Copy)]
pub struct OpenMpiGroups {
    header_bytes: usize,
    /// Where an `opal_proc_t` has its name.
    name_field: usize,
    /// Open MPI's number for this job.
    job: u32,
}

impl OpenMpiGroups {
    /// The list of a group's members. None if it is stored in one of the sparse forms.
    fn processes(self, group: u64) -> Option<Pointer> {
        let fields = Pointer(group as usize).add(self.header_bytes);
        // The standard ABI's empty group is a constant.
        (group >= LOWEST_HANDLE && fields.add(FLAGS).read::<u32>() & DENSE != 0)
            .then(|| Pointer(fields.add(PROCESSES).read()))
    }

    /// A member's job, and its rank in that job's world.
    fn process_name(self, processes: Pointer, rank: i32) -> [u32; 2] {
        match processes.add(8 * rank as usize).read::<usize>() {
            process if process & 1 == 0 => Pointer(process).add(self.name_field).read(),
            // A process that this one has not talked to has its name in place of a pointer.
            name => [
                name as u32 & 0xffff_0000 | (name as u32 & 0xffff) >> 1,
                (name >> 32) as u32,
            ],
        }
    }
}

impl MpiAbi {
    /// None unless what is read of the world's group agrees with all that MPI says of it. The
    /// standard ABI has no `MPI_Group_c2f`.
    pub(super) fn open_mpi_groups(&self, group_c2f: Option<Function>) -> Option<OpenMpiGroups> {
        self.with_world_group(|group| {
            let (rank, size) = self.rank_and_size_in(group)?;
            let object = Pointer(group as usize);
            (size > 1 && group >= LOWEST_HANDLE).then_some(())?;
            let (header_bytes, name_field) = match object.read() {
                DEBUG_MAGIC => (40, 72),
                _ => (16, 40),
            };
            let fields: [i32; 3] = object.add(header_bytes).read();
            let index = group_c2f.map_or(fields[2], |convert| convert.call([group as usize]));
            (fields == [size, rank, index]).then_some(())?;
            let layout = OpenMpiGroups {
                header_bytes,
                name_field,
                job: 0,
            };
            let processes = layout.processes(group)?;
            let name = |rank| layout.process_name(processes, rank);
            let [job, _] = name(rank);
            ((0..size).all(|rank| name(rank) == [job, rank as u32]))
                .then_some(OpenMpiGroups { job, ..layout })
        })
    }

    /// None if a member is of another job.
    pub fn world_ranks(&self, group: u64) -> Option<Array<i32>> {
        self.in_world(group, &self.ranks(group)?)
    }

    /// The ranks that the members of `group` have in `target`. None if one is not in it.
    pub fn translate(&self, group: u64, target: u64) -> Option<Array<i32>> {
        (self.translate_through_world(group, target))
            .or_else(|| self.ask_for_ranks(group, &self.ranks(group)?, target))
    }

    fn translate_through_world(&self, group: u64, target: u64) -> Option<Array<i32>> {
        let (mut ranks, size) = (
            self.world_ranks(group)?,
            self.ask::<i32>(Query::GroupSize, target)?,
        );
        // Most windows are numbered like the world, and an epoch has few of their ranks.
        if ranks.iter().all(|&rank| rank < size) && *self.in_world(target, &ranks)? == *ranks {
            return Some(ranks);
        }
        let mut places = Map::EMPTY;
        for (&rank, place) in ranks.iter().zip(1..) {
            places.insert(rank as u64 + 1, place)?;
        }
        ranks.fill(-1);
        for (&in_world, in_target) in self.world_ranks(target)?.iter().zip(0..) {
            if let Some(place) = places.get(in_world as u64 + 1) {
                *ranks.get_mut(place as usize - 1)? = in_target;
            }
        }
        ranks.iter().all(|&rank| rank >= 0).then_some(ranks)
    }

    /// From 0 up to the group's size.
    fn ranks(&self, group: u64) -> Option<Array<i32>> {
        let size = usize::try_from(self.ask::<i32>(Query::GroupSize, group)?).ok()?;
        let mut ranks = Array::<i32>::zeros(size)?;
        (ranks.iter_mut().zip(0..)).for_each(|(rank, index)| *rank = index);
        Some(ranks)
    }

    fn in_world(&self, group: u64, ranks: &[i32]) -> Option<Array<i32>> {
        let Some((groups, processes)) = self.groups.and_then(|it| Some((it, it.processes(group)?)))
        else {
            return self.with_world_group(|world| self.ask_for_ranks(group, ranks, world));
        };
        let mut found = Array::<i32>::zeros(ranks.len())?;
        for (found, &rank) in found.iter_mut().zip(ranks) {
            let [job, in_world] = groups.process_name(processes, rank);
            *found = (job == groups.job).then_some(in_world as i32)?;
        }
        Some(found)
    }

    fn ask_for_ranks(&self, group: u64, ranks: &[i32], target: u64) -> Option<Array<i32>> {
        let mut found = Array::<i32>::zeros(ranks.len())?;
        let (from, to) = (ranks.as_ptr() as usize, found.as_mut_ptr() as usize);
        let words = [group as usize, ranks.len(), from, target as usize, to];
        let code = self.function(Query::Translate).call(words);
        (code == 0 && found.iter().all(|&rank| rank >= 0)).then_some(found)
    }
}
