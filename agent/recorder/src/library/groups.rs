//! Who the members of a group are, in linear time and without a message.
//!
//! `MPI_Group_translate_ranks` searches the second group for each rank. MPICH spares that search
//! for the world's group and Open MPI does not, so there the members are read from the group
//! itself.

use super::abi::{MpiAbi, Query};
use crate::containers::{Array, Map};
use crate::sys::{Function, Pointer};

/// The fields of `ompi_group_t` and `opal_proc_t`, in Open MPI 4 and 5 unless built for debugging.
const SIZE_RANK_AND_INDEX: usize = 16;
const PROCESSES: usize = 32;
const FLAGS: usize = 40;
const DENSE: u32 = 4;
const PROCESS_NAME: usize = 40;

/// Open MPI's list of a group's members. None if it is stored in one of the sparse forms.
fn processes(group: u64) -> Option<Pointer> {
    let group = Pointer(group as usize);
    (group.add(FLAGS).read::<u32>() & DENSE != 0).then(|| Pointer(group.add(PROCESSES).read()))
}

/// A member's job, and its rank in that job's world.
fn process_name(processes: Pointer, rank: i32) -> [u32; 2] {
    match processes.add(8 * rank as usize).read::<usize>() {
        process if process & 1 == 0 => Pointer(process).add(PROCESS_NAME).read(),
        // A process that this one has not talked to has its name in place of a pointer.
        name => [
            name as u32 & 0xffff_0000 | (name as u32 & 0xffff) >> 1,
            (name >> 32) as u32,
        ],
    }
}

impl MpiAbi {
    /// Open MPI's number for this job, if what is read of the world's group agrees with all that
    /// MPI says of it.
    pub fn open_mpi_job(&self, group_c2f: Function) -> Option<u32> {
        let (rank, size): (i32, i32) = (
            self.ask(Query::Rank, self.world)?,
            self.ask(Query::Size, self.world)?,
        );
        self.with_group(Query::Group, self.world, |group| {
            let fields: [i32; 3] = Pointer(group as usize).add(SIZE_RANK_AND_INDEX).read();
            (size > 1 && fields == [size, rank, group_c2f.call([group as usize])]).then_some(())?;
            let processes = processes(group)?;
            let [job, _] = process_name(processes, rank);
            ((0..size).all(|rank| process_name(processes, rank) == [job, rank as u32]))
                .then_some(job)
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
        let Some((own_job, processes)) = self.job.and_then(|job| Some((job, processes(group)?)))
        else {
            return self.with_group(Query::Group, self.world, |world| {
                self.ask_for_ranks(group, ranks, world)
            });
        };
        let mut found = Array::<i32>::zeros(ranks.len())?;
        for (found, &rank) in found.iter_mut().zip(ranks) {
            let [job, in_world] = process_name(processes, rank);
            *found = (job == own_job).then_some(in_world as i32)?;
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
