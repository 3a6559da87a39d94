//! The words that messages change, and that polling leaves alone.
//!
//! No release has one counter for all traffic, so a digest of several serves instead. If that
//! changes the rank has communicated, but it may communicate and leave the digest as it was.

use serde::{Deserialize, Serialize};
use whyhang_target::memory::Memory;
use xxhash_rust::xxh3::Xxh3;

use super::communicators::CommunicatorLayout;
use super::process::Process;
use super::target::{Result, Target};

/// Those after the first so many are not looked at.
const MAX_COMMUNICATORS: usize = 128;
/// Enough for thousands of ranks on a node.
const MAX_ROW_BYTES: u64 = 1 << 20;
/// An object's handle and its count of references, which a cancelled receive changes too.
const HEADER_BYTES: u64 = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct TrafficLayout {
    /// Variables such as `progress_count`, which up to MPICH 4.1 counts the freed requests.
    pub counters: Vec<u64>,
    /// The head of each rank's queue of free cells in shared memory. The cells take turns.
    pub free_cells: Option<(Array, u64)>,
    /// MVAPICH's matrix, with a row for each rank of the node, of the cells received from each other.
    pub received: Option<Array>,
}

/// An `int` in each element of an array that lies behind a pointer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Array {
    /// Where the pointer is: a variable, or the offset in `MPIDU_genqi_shmem_pool`.
    pub pointer: u64,
    pub first: u64,
    pub stride: u64,
}

impl Array {
    fn address(&self, base: u64, index: u64) -> u64 {
        (base.wrapping_add(self.first)).wrapping_add(self.stride.wrapping_mul(index))
    }
}

impl TrafficLayout {
    pub fn digest(
        &self,
        target: &Target<impl Memory>,
        process: &Process,
        communicators: &CommunicatorLayout,
    ) -> Result<u64> {
        let mut digest = Xxh3::new();
        for &counter in &self.counters {
            digest.update(&target.array::<4>(target.variable(counter), 0)?);
        }
        // Settings can choose another transport, whose pointers are then null.
        let (rank, size) = (u64::from(process.local_rank), u64::from(process.local_size));
        let follow = |base, offset| target.word(base, offset).ok().filter(|&it| it != 0);
        if let Some((queues, variable)) = self.free_cells
            && let Some(pool) = follow(target.bias, variable)
            && let Some(base) = follow(pool, queues.pointer)
        {
            digest.update(&target.array::<4>(queues.address(base, rank), 0)?);
        }
        if let Some(counts) = self.received
            && let Some(base) = follow(target.bias, counts.pointer)
        {
            let length = counts.stride.saturating_mul(size).min(MAX_ROW_BYTES);
            let row = (target.memory).bytes(counts.address(base, rank * size), length as usize);
            let elements = row.chunks(counts.stride.max(1) as usize);
            (elements.filter_map(<[u8]>::first_chunk::<4>)).for_each(|count| digest.update(count));
        }
        // Collectives within a node send no message, but each communicator counts them.
        let pool = communicators.pool.read(target)?;
        let world = target.variable(communicators.built_in);
        let length = u64::from(communicators.pool.object_size).saturating_sub(HEADER_BYTES);
        let is_used = |it: &u64| communicators.was_never_used(target, *it) == Ok(false);
        let used = pool.objects().take(MAX_COMMUNICATORS).take_while(is_used);
        for address in used.chain([world]) {
            digest.update(&target.bytes(address.wrapping_add(HEADER_BYTES), length as usize)?);
        }
        Ok(digest.digest())
    }
}
