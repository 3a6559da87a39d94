//! What the agent and the queue host say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::dwarf::StructLayout;
use whyhang_model::gap::QueueReason;
use whyhang_model::{ModuleId, Pid, Rank};

use crate::open_mpi::CommunicatorLayout;
use crate::rank_queues::RankQueues;

/// A list of paths, and the older single path.
pub const LIBRARY_SYMBOLS: [&str; 2] = ["mpimsgq_dll_locations", "MPIR_dll_name"];

/// Which [`HostResult`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Wanted {
    Queues,
    SentCount,
    CommunicatorLayout,
}

/// The rank to read next.
#[derive(Serialize, Deserialize)]
pub struct ReadRequest {
    pub rank: Rank,
    pub wanted: Wanted,
    /// Only its queue library may look inside this MPI.
    pub is_closed: bool,
    /// None for a core, whose memory only the agent has.
    pub thread: Option<Pid>,
    /// What the installed MPI calls its queue library. What a core calls it is never asked.
    pub installed_names: Vec<OsString>,
    pub library: Option<OsString>,
    pub mpi: ModuleId,
    pub mpi_path: OsString,
    /// The root of the rank's file system, if that is not ours.
    pub root: Option<OsString>,
    pub run_path: Vec<OsString>,
    pub symbols: BTreeMap<String, Option<u64>>,
}

#[derive(Serialize, Deserialize)]
pub enum HostMessage {
    Symbol(String),
    Type(String),
    /// Asked of a core, and where the kernel lets the agent read the rank but not its owner.
    Memory(u64, u32),
    /// It needs more time. The agent does not reply.
    CompilingTypes,
    Done(Result<HostResult, QueueReason>),
}

#[derive(Serialize, Deserialize)]
pub enum AgentReply {
    Symbol(Option<u64>),
    Type(Option<StructLayout>),
    Memory(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub enum HostResult {
    Queues(RankQueues),
    SentCount(Option<u64>),
    CommunicatorLayout(CommunicatorLayout),
}
