//! A rank's number and its job's size from its memory, where its environment does not give them.

use std::mem::offset_of;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::role;
use whyhang_model::{MAX_RANKS, ModuleRole, Rank};
use whyhang_recorder_abi::layout;
use whyhang_recorder_abi::layout::RecordHeader;
use whyhang_target::memory::Memory;

use crate::mpi::record;

/// Open MPI pads its predefined communicators to this.
const COMMUNICATOR_BYTES: usize = 512;
/// `grp_proc_count`, which `grp_my_rank` follows, behind `opal_object_t`.
const GROUP_SIZE: u64 = 16;

/// A place in `MPI_COMM_WORLD`.
#[derive(Clone, Copy)]
pub struct WorldRank {
    pub rank: Rank,
    pub size: u32,
}

pub fn world_rank(space: &AddressSpace) -> Option<WorldRank> {
    recorded(space).or_else(|| in_open_mpi(space))
}

fn recorded(space: &AddressSpace) -> Option<WorldRank> {
    let header = record::locate(space)?;
    let field = |offset: usize| header.wrapping_add(offset as u64);
    (space.memory.word(field(offset_of!(RecordHeader, magic)))? == layout::MAGIC).then_some(())?;
    let (rank, size) = (
        offset_of!(RecordHeader, rank),
        offset_of!(RecordHeader, size),
    );
    read(space, field(rank), field(size))
}

/// Releases keep a communicator's groups at different offsets, but always the remote one behind
/// the local one. The world's two are one object, which its class confirms.
fn in_open_mpi(space: &AddressSpace) -> Option<WorldRank> {
    let scope = space.scope(|file| role::of(&file.path) == ModuleRole::Mpi);
    let (world, class) = (
        scope.symbol("ompi_mpi_comm_world")?,
        scope.symbol("ompi_group_t_class")?,
    );
    let bytes = space.memory.bytes(world, COMMUNICATOR_BYTES);
    let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    let is_group = |pair: &&[u64]| pair[0] == pair[1] && space.memory.word(pair[0]) == Some(class);
    let size = words.windows(2).find(is_group)?[0].wrapping_add(GROUP_SIZE);
    read(space, size.wrapping_add(4), size)
}

fn read(space: &AddressSpace, rank: u64, size: u64) -> Option<WorldRank> {
    let number = |at| space.memory.array(at).map(u32::from_le_bytes);
    let (rank, size) = (Rank(number(rank)?), number(size)?);
    (rank.0 < size && size < MAX_RANKS).then_some(WorldRank { rank, size })
}
