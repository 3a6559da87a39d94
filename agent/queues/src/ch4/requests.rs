//! The pools of `MPIR_Request`, which are MPICH's own account of what is pending.

use serde::{Deserialize, Serialize};
use whyhang_model::gap::QueueReason;
use whyhang_target::memory::Memory;

use super::pool::{PoolLayout, REFERENCES};
use super::target::{Result, Target};
use crate::rank_queues::MAX_ENTRIES;

pub const KIND: u64 = 8;
/// The address of its count of unfinished parts, which is null until its first use.
const COUNTER: u64 = 16;

const SEND: i32 = 1;
const RECEIVE: i32 = 2;
const PERSISTENT_SEND: i32 = 3;
const PERSISTENT_RECEIVE: i32 = 4;
/// From MPICH 4. Before, this was the kind of generalized requests, and that of collectives next.
const PERSISTENT_COLLECTIVE: i32 = 5;
const MAX_KIND: i32 = 31;
/// MPICH's own limit is about half of this.
const MAX_POOL_OBJECTS: usize = 1 << 21;

#[derive(Serialize, Deserialize)]
pub struct RequestLayout {
    pub pool: PoolLayout,
    /// The addresses of the pools of all VCIs but the first.
    pub further_pools: Vec<u64>,
    /// The kind of a message from `MPI_Mprobe`. That of a nonblocking collective is one less.
    pub claimed_kind: i32,
}

#[derive(Default)]
pub struct PendingRequests {
    pub sends: Requests,
    /// Unexpected active messages are among them.
    pub receives: Requests,
    /// Partitioned, one-sided or generalized ones.
    pub has_others: bool,
}

/// Pending requests, each of which should be found exactly once in some queue.
#[derive(Default)]
pub struct Requests {
    size: u64,
    is_found: Vec<(u64, bool)>,
}

impl RequestLayout {
    /// The VCIs that may have requests, each with its pool.
    pub fn pools(&self, target: &Target<impl Memory>) -> Result<Vec<(u64, PoolLayout)>> {
        let mut pools = vec![(0, self.pool)];
        for (vci, &address) in (1..).zip(&self.further_pools) {
            let pool = PoolLayout {
                address,
                ..self.pool
            };
            if pool.was_used(target)? {
                pools.push((vci, pool));
            }
        }
        Ok(pools)
    }

    pub fn read(&self, target: &Target<impl Memory>) -> Result<PendingRequests> {
        let (mut sends, mut receives, mut has_others) = (Vec::new(), Vec::new(), false);
        for (_, pool) in self.pools(target)? {
            let pool = pool.read(target)?;
            // Reading the objects after the last one in use would take most of the time.
            let mut left = pool.in_use.unwrap_or(u32::MAX);
            for request in pool.objects().take(MAX_POOL_OBJECTS) {
                let counter = target.word(request, COUNTER)?;
                if left == 0 || counter == 0 {
                    break;
                }
                let kind = target.int(request, KIND)?;
                if !(0..=MAX_KIND).contains(&kind) || target.int(request, REFERENCES)? <= 0 {
                    continue;
                }
                left -= 1;
                if self.stands_for_others(kind) || target.int(counter, 0)? == 0 {
                    continue;
                }
                match kind {
                    SEND => sends.push(request),
                    RECEIVE => receives.push(request),
                    _ => has_others = true,
                }
            }
            if sends.len() + receives.len() > MAX_ENTRIES {
                return Err(QueueReason::TooManyEntries);
            }
            if pool.in_use.is_some() && left > 0 {
                return Err(target.inconsistent());
            }
        }
        let size = self.pool.object_size.into();
        Ok(PendingRequests {
            sends: Requests::new(sends, size),
            receives: Requests::new(receives, size),
            has_others,
        })
    }

    /// Whether its messages have requests of their own, or wait for nobody.
    fn stands_for_others(&self, kind: i32) -> bool {
        let collective = self.claimed_kind.wrapping_sub(1);
        [PERSISTENT_SEND, PERSISTENT_RECEIVE].contains(&kind)
            || [collective, self.claimed_kind].contains(&kind)
            || (kind == PERSISTENT_COLLECTIVE && collective > PERSISTENT_COLLECTIVE + 1)
    }
}

impl Requests {
    fn new(mut addresses: Vec<u64>, size: u64) -> Self {
        addresses.sort_unstable();
        let is_found = addresses.into_iter().map(|it| (it, false)).collect();
        Self { size, is_found }
    }

    pub fn len(&self) -> usize {
        self.is_found.len()
    }

    /// Marks the request in which `address` lies, and gives its start. None if there is no such
    /// request, or if it has been found before.
    pub fn find(&mut self, address: u64) -> Option<u64> {
        let after = (self.is_found).partition_point(|&(start, _)| start <= address);
        let (start, is_found) = self.is_found.get_mut(after.checked_sub(1)?)?;
        (address - *start < self.size && !std::mem::replace(is_found, true)).then_some(*start)
    }

    pub fn not_found(&self) -> Vec<u64> {
        let left = self.is_found.iter().filter(|(_, is_found)| !is_found);
        left.map(|&(start, _)| start).collect()
    }
}
