//! What the agent and the queue host say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::dwarf::StructLayout;
use whyhang_model::{
    Communicator, CommunicatorId, Gap, GapKind, Message, ModuleId, MpiCall, Pid, Rank, Snapshot,
    SnapshotBuilder,
};

use super::gap;

/// A list of paths, and the older single path.
pub const LIBRARY_SYMBOLS: [&str; 2] = ["mpimsgq_dll_locations", "MPIR_dll_name"];

/// Messages of one rank. Memory runs out for MPI itself at a few million.
pub const MAX_ENTRIES: usize = 2_000_000;
/// MPI's context ids run out here.
pub const MAX_COMMUNICATORS: usize = 1 << 16;

pub fn too_many_entries() -> Gap {
    gap(
        "a queue has more entries than the limit of 2,000,000 messages or 65,536 communicators, \
         or is cyclic",
        "Look for requests that are never completed, or for memory corruption.",
    )
}

/// The rank to read next.
#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub rank: Rank,
    /// Only `Reading::traffic` is wanted.
    pub traffic_only: bool,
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
pub enum Question {
    Symbol(String),
    Type(String),
    /// Asked of a core, and where the kernel lets the agent read the rank but not its owner.
    Memory(u64, u32),
    TimeToCompile,
    Done(Result<Reading, Gap>),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Symbol(Option<u64>),
    Type(Option<StructLayout>),
    Memory(Vec<u8>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reading {
    pub communicators: BTreeMap<CommunicatorId, Communicator>,
    pub messages: Vec<Message>,
    /// The kinds of message that are missing from it.
    pub gaps: Vec<Gap>,
    /// The standard has no place for probes. That is a gap only for a rank that is in one.
    pub has_probes: bool,
    /// A number that changes when the rank sends a message.
    pub traffic: Option<u64>,
}

impl Reading {
    pub fn add_to(mut self, host: &mut SnapshotBuilder, rank: Rank, calls: &[MpiCall]) {
        let is_probe = |call: &MpiCall| matches!(call.name(), "MPI_Probe" | "MPI_Mprobe");
        if !self.has_probes && calls.iter().any(is_probe) {
            self.gaps.push(gap(
                "this MPI keeps no record of what a probe waits for",
                "Read the call's arguments at its line.",
            ));
        }
        host.part.merge(Snapshot {
            communicators: self.communicators,
            ..Snapshot::default()
        });
        host.add_messages(rank, self.messages);
        for gap in self.gaps {
            let kind = GapKind::Queues;
            host.part.add_gap(Gap { kind, ..gap }, &rank.into());
        }
    }
}
