//! What the agent and a tracer say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use whyhang_model::gap::AmdError;
use whyhang_model::{GpuTable, Pid, WaveState};

use super::unwind::UnwindRow;

/// The agent's first message.
#[derive(Serialize, Deserialize)]
pub struct TracerRequest {
    pub input: TracerInput,
    /// Where amd-dbgapi may be, best first.
    pub libraries: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub enum TracerInput {
    Process(Pid),
    Core(OsString),
}

#[derive(Serialize, Deserialize)]
pub enum TracerMessage {
    /// The URI of each code object, by load address.
    Objects(BTreeMap<u64, String>),
    /// An address, and the code that the GPU has there. The agent answers with a `Code`.
    Lookup(u64, Vec<u8>),
    Done(Result<RawWaves, AmdError>),
}

#[derive(Serialize, Deserialize)]
pub enum CodeLookup {
    Unknown,
    WithoutRules,
    WithRules(UnwindRow),
}

#[derive(Default, Serialize, Deserialize)]
pub struct RawWaves {
    pub waves: BTreeMap<RawWave, u64>,
    pub tables: Vec<GpuTable>,
    /// Its rows lack their last cell, the name of the kernel at this address.
    pub dispatches: Option<(GpuTable, Vec<u64>)>,
    /// What kept some waves from being read.
    pub errors: Vec<AmdError>,
}

/// A wave, in the addresses of its process.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RawWave {
    pub kernel: Option<u64>,
    /// Innermost first; each is that of the instruction that runs or calls.
    pub addresses: Vec<u64>,
    pub is_cut_short: bool,
    pub is_divergent: bool,
    pub state: WaveState,
}
