//! What was seen on GPUs. AMD's waves and NVIDIA's warps are both waves here.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::join::join;
use crate::{CodeAddress, Frame, Rank, RankSet};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpus {
    /// The ranks whose GPUs were read, idle ones too.
    pub read: RankSet,
    /// The ranks that have so many waves like this one, on all of their GPUs together.
    #[serde(deserialize_with = "crate::rank_table::deserialize_added")]
    pub waves: BTreeMap<(Wave, u64), RankSet>,
    /// Devices, queues and dispatches.
    #[serde(deserialize_with = "crate::rank_table::deserialize_united")]
    pub tables: BTreeMap<GpuTable, RankSet>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wave {
    /// The entry of the kernel that it was launched for.
    pub kernel: Option<CodeAddress>,
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// The callers of the first frame could not be found.
    pub is_cut_short: bool,
    /// Only some of its lanes are here. NVIDIA's warp whose lanes have parted counts once for each place.
    pub is_divergent: bool,
    pub state: WaveState,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WaveState {
    Running,
    AtBarrier,
    /// What it did, such as `memory violation`.
    Faulted(String),
}

/// In the words of the vendor's own debugger.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuTable {
    /// The tables of a rank are shown in this order.
    pub order: u8,
    pub title: String,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// One of AMD's waves. Each rank counts its own agents, queues, dispatches and waves from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WaveId {
    pub wave: u64,
    pub agent: u64,
    pub queue: u64,
    /// Some GPUs do not record the rest.
    pub dispatch: Option<u64>,
    pub workgroup: Option<[u32; 3]>,
    pub in_workgroup: Option<u32>,
}

impl WaveId {
    /// ROCgdb's `$_wave_id`.
    pub fn position(&self) -> String {
        let group = (self.workgroup).map_or("?,?,?".into(), |[x, y, z]| format!("{x},{y},{z}"));
        let number = self.in_workgroup.map_or("?".into(), |n| n.to_string());
        format!("({group})/{number}")
    }
}

impl fmt::Display for WaveId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            agent, queue, wave, ..
        } = self;
        let dispatch = self.dispatch.map_or("?".into(), |n| n.to_string());
        write!(
            f,
            "AMDGPU Wave {agent}:{queue}:{dispatch}:{wave} {}",
            self.position()
        )
    }
}

impl Gpus {
    pub fn of_rank(rank: Rank, waves: BTreeMap<Wave, u64>, tables: Vec<GpuTable>) -> Self {
        let own = || RankSet::from(rank);
        Self {
            read: own(),
            waves: waves.into_iter().map(|waves| (waves, own())).collect(),
            tables: tables.into_iter().map(|table| (table, own())).collect(),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.read |= &other.read;
        join(&mut self.waves, other.waves, |all, ranks| *all |= &ranks);
        join(&mut self.tables, other.tables, |all, ranks| *all |= &ranks);
    }
}

/// Whether a host function of this name waits for a GPU: `hipStreamSynchronize`, `cudaMemcpy`.
pub fn waits_for_gpu(function: &str) -> bool {
    const OTHERS: [&str; 5] = [
        "hsa_signal_wait",
        "hsa_amd_signal_wait",
        "__tgt_target",
        "acc_wait",
        "__pgi_uacc_wait",
    ];
    const WAITS: [&str; 6] = ["Synchronize", "Memcpy", "Free", "Malloc", "Launch", "Query"];
    let function = function.trim_start_matches("hip::");
    let vendors = ["hip", "cuda", "cu"]
        .iter()
        .filter_map(|vendor| function.strip_prefix(vendor));
    let mut calls = vendors.filter(|call| call.starts_with(|c: char| c.is_ascii_uppercase()));
    calls.any(|call| WAITS.iter().any(|wait| call.contains(wait)))
        || OTHERS.iter().any(|start| function.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_runtimes_own_calls_wait_for_a_gpu() {
        assert!(
            ["hipStreamSynchronize", "cuCtxSynchronize", "cudaMemcpy"].map(waits_for_gpu)
                == [true; 3]
        );
        assert!(
            ["cubeSynchronize", "cuda_solver", "cudaGetDevice"].map(waits_for_gpu) == [false; 3]
        );
    }
}
