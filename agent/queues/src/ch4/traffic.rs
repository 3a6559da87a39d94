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
const MAX_PEERS: u32 = 4096;
/// An object's handle and its count of references, which a cancelled receive changes too.
const HEADER_BYTES: u64 = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct TrafficLayout {
    /// Variables such as `progress_count`, which up to MPICH 4.1 counts the freed requests.
    pub counters: Vec<u64>,
    /// The head of each rank's queue of free cells in shared memory. The cells take turns.
    pub free_cells: Option<(Array, u64)>,
    /// In MVAPICH, the number of cells that the rank has received from each other of its node.
    pub received: Option<Array>,
}

/// A word for each rank of the node, behind a pointer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Array {
    /// Where the pointer is: a variable, or the offset in `MPIDU_genqi_shmem_pool`.
    pub pointer: u64,
    pub first: u64,
    pub stride: u64,
}

impl Array {
    fn word(&self, target: &Target<impl Memory>, base: u64, index: u32) -> Result<[u8; 4]> {
        let offset = self.stride.wrapping_mul(index.into());
        target.array(base, offset.wrapping_add(self.first))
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
        // A rank that is alone on its node may have none of these.
        if let Some((queues, variable)) = self.free_cells.filter(|_| process.local_size > 1) {
            let base = target.word(target.word(target.variable(variable), 0)?, queues.pointer);
            let head = base.and_then(|base| queues.word(target, base, process.local_rank));
            digest.update(&head.unwrap_or_default());
        }
        if let Some(counts) = self.received.filter(|_| process.local_size > 1) {
            let base = target.word(target.variable(counts.pointer), 0)?;
            let peers = (0..process.local_size.min(MAX_PEERS)).filter(|_| base != 0);
            for peer in peers {
                digest.update(&counts.word(target, base, peer)?);
            }
        }
        // Collectives within a node send no message, but each communicator counts them.
        let pool = communicators.pool.read(target)?;
        let world = target.variable(communicators.built_in);
        let length = u64::from(communicators.pool.object_size).saturating_sub(HEADER_BYTES);
        for address in [world]
            .into_iter()
            .chain(pool.objects().take(MAX_COMMUNICATORS))
        {
            if communicators.was_never_used(target, address)? {
                break;
            }
            digest.update(&target.bytes(address.wrapping_add(HEADER_BYTES), length as usize)?);
        }
        Ok(digest.digest())
    }
}
