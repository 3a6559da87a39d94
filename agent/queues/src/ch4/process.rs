//! `MPIR_Process`: how far MPI has been started, and the rank's place in its job.

use serde::{Deserialize, Serialize};
use whyhang_model::MAX_RANKS;
use whyhang_model::gap::QueueReason;
use whyhang_target::memory::Memory;

use super::target::{Result, Target};

pub const RANK: u64 = 12;
pub const SIZE: u64 = 16;
const LOCAL_RANK: u64 = 20;
pub const LOCAL_SIZE: u64 = 24;

#[derive(Serialize, Deserialize)]
pub struct ProcessLayout {
    pub address: u64,
    /// The value of its first field after `MPI_Init`.
    pub initialized: i32,
    pub comm_world: u64,
    pub tag_ub: u64,
}

pub struct Process {
    pub rank: u32,
    pub size: u32,
    /// Among the ranks of its node.
    pub local_rank: u32,
    pub local_size: u32,
    /// False in `MPI_Finalize`, and in a program that uses only sessions.
    pub has_world: bool,
    pub tag_ub: i32,
}

impl ProcessLayout {
    pub fn read(&self, target: &Target<impl Memory>) -> Result<Process> {
        let process = target.variable(self.address);
        if target.int(process, 0)? != self.initialized {
            return Err(QueueReason::MpiNotInitialized);
        }
        let size = target.count(process, SIZE, MAX_RANKS)?;
        Ok(Process {
            rank: target.count(process, RANK, size.saturating_sub(1))?,
            size,
            local_rank: target.count(process, LOCAL_RANK, size)?,
            local_size: target.count(process, LOCAL_SIZE, size)?,
            has_world: target.word(process, self.comm_world)? != 0,
            tag_ub: target.int(process, self.tag_ub)?,
        })
    }
}
