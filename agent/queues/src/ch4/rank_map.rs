//! From the ranks of a communicator to those of the world.

use serde::{Deserialize, Serialize};
use whyhang_model::{MAX_RANKS, Rank};
use whyhang_target::memory::Memory;

use super::target::{Result, Target};
use crate::group::RankGroup;

pub const DEVICE_MAP_BYTES: u64 = 40;

/// Where a communicator has its members.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum MapLayout {
    /// Up to MPICH 4: an `MPIDI_rank_map_t` of the peers, and then one of an intercommunicator's
    /// own side.
    Device(u64),
    /// From MPICH 5: pointers to an `MPIR_Group` of each side.
    Groups { local: u64, remote: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankMap {
    pub size: u32,
    members: Members,
}

/// A process is a number whose upper half is its job. Our own job is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Members {
    /// Runs of `block` consecutive processes, which start `stride` apart.
    Regular { first: i64, stride: i64, block: u32 },
    /// The address of an `int` for each, which is its rank in `job`.
    Ranks { table: u64, job: i32 },
    /// The address of two `int`s for each: its job, and its rank in that.
    Pairs(u64),
    /// The address of each one's number.
    Numbers(u64),
}

impl MapLayout {
    /// The rank's own side, and the other one if it is an intercommunicator. None if the
    /// communicator has no members yet.
    pub fn read(
        self,
        target: &Target<impl Memory>,
        comm: u64,
    ) -> Result<Option<(RankMap, Option<RankMap>)>> {
        Ok(match self {
            Self::Device(offset) => {
                let at = |offset| RankMap::of_device(target, comm.wrapping_add(offset));
                match (at(offset)?, at(offset + DEVICE_MAP_BYTES)?) {
                    (Some(peers), Some(own)) => Some((own, Some(peers))),
                    (peers, _) => peers.map(|peers| (peers, None)),
                }
            }
            Self::Groups { local, remote } => {
                let at = |offset| RankMap::of_group(target, target.word(comm, offset)?);
                at(local)?.zip(Some(at(remote)?))
            }
        })
    }
}

impl RankMap {
    pub fn consecutive(first: u32, size: u32) -> Self {
        let members = Members::Regular {
            first: first.into(),
            stride: 1,
            block: 1,
        };
        Self { size, members }
    }

    fn of_device(target: &Target<impl Memory>, map: u64) -> Result<Option<Self>> {
        const MLUT: i32 = 10;
        const NONE: i32 = 11;
        let mode = target.int(map, 0)?;
        if mode == NONE {
            return Ok(None);
        }
        // Each mode below MLUT is followed by its variant for the rank's own job.
        let job = match mode % 2 {
            0 => target.int(map, 4)?,
            _ => 0,
        };
        let regular = |offset: i32, stride: i32, block| Members::Regular {
            first: number(job, 0).wrapping_add(offset.into()),
            stride: stride.into(),
            block,
        };
        let (offset, stride) = (|| target.int(map, 12), || target.int(map, 16));
        let members = match mode {
            0 | 1 => regular(0, 1, 1),
            2 | 3 => regular(offset()?, 1, 1),
            4 | 5 => regular(offset()?, stride()?, 1),
            6 | 7 => regular(offset()?, stride()?, target.count(map, 20, MAX_RANKS)?),
            8 | 9 => Members::Ranks {
                table: target.word(map, 32)?,
                job,
            },
            MLUT => Members::Pairs(target.word(map, 32)?),
            _ => return Err(target.inconsistent()),
        };
        let size = target.count(map, 8, MAX_RANKS)?;
        Ok((size > 0).then_some(Self { size, members }))
    }

    pub fn of_group(target: &Target<impl Memory>, group: u64) -> Result<Option<Self>> {
        if group == 0 {
            return Ok(None);
        }
        let members = match target.array(group, 16)? {
            [0] => Members::Regular {
                first: target.word(group, 24)?.cast_signed(),
                stride: target.word(group, 32)?.cast_signed(),
                block: 1,
            },
            [1] => Members::Numbers(target.word(group, 24)?),
            _ => return Err(target.inconsistent()),
        };
        let size = target.count(group, 8, MAX_RANKS)?;
        Ok(Some(Self { size, members }))
    }

    /// Whether it needs no memory besides the communicator's own.
    pub fn is_regular(&self) -> bool {
        matches!(self.members, Members::Regular { .. })
    }

    /// None for a process of another job. `index` is below the size.
    pub fn member(
        &self,
        target: &Target<impl Memory>,
        index: u32,
        world_size: u32,
    ) -> Result<Option<Rank>> {
        let at = u64::from(index);
        let process = match self.members {
            Members::Regular {
                first,
                stride,
                block,
            } => {
                let run = index.checked_div(block).ok_or(target.inconsistent())?;
                let start = first.wrapping_add(stride.wrapping_mul(run.into()));
                start.wrapping_add((index % block).into())
            }
            Members::Ranks { table, job } => number(job, target.int(table, 4 * at)?),
            Members::Pairs(table) => {
                number(target.int(table, 8 * at)?, target.int(table, 8 * at + 4)?)
            }
            Members::Numbers(table) => target.word(table, 8 * at)?.cast_signed(),
        };
        match u32::try_from(process) {
            Ok(rank) if rank < world_size => Ok(Some(Rank(rank))),
            Ok(_) => Err(target.inconsistent()),
            Err(_) => Ok(None),
        }
    }

    pub fn is_start_of_world(&self) -> bool {
        *self == Self::consecutive(0, self.size)
    }

    pub fn group(&self, target: &Target<impl Memory>, world_size: u32) -> Result<RankGroup> {
        if self.is_start_of_world() && self.size <= world_size {
            return Ok(RankGroup::World(self.size));
        }
        let members = (0..self.size).map(|index| self.member(target, index, world_size));
        members.collect::<Result<_>>().map(RankGroup::Listed)
    }
}

fn number(job: i32, rank: i32) -> i64 {
    i64::from(job) << 32 | i64::from(rank.cast_unsigned())
}
