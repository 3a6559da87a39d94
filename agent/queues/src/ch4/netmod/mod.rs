//! The messages that MPICH has handed to its network module, and that only that module knows.

pub mod ofi;
pub mod ucx;

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::gap::{CalibrationProblem, QueueReason};
use whyhang_model::{Queue, Tag};
use whyhang_target::memory::Memory;

use crate::calibration::CalibrationJob;

#[derive(Serialize, Deserialize)]
pub enum NetmodLayout {
    Ucx(ucx::UcxLayout),
    Ofi(ofi::OfiLayout),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkEntry {
    pub queue: Queue,
    /// With the bits that mark collectives and hidden communicators.
    pub context_id: u32,
    pub peer: NetworkPeer,
    /// With any of MPICH's own bits above `MPI_TAG_UB`.
    pub tag: Tag,
    pub bytes: Option<u64>,
    pub matched: bool,
    pub holds_sender: bool,
    /// An address in its `MPIR_Request`. Every receive needs one, since the requests are counted.
    pub request: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkPeer {
    InCommunicator(u32),
    InWorld(u32),
    Any,
    Unknown,
}

#[derive(Default)]
pub struct NetworkQueues {
    /// Receives in the order of posting, and unexpected messages in that of arrival.
    pub entries: Vec<NetworkEntry>,
    /// Why unexpected messages may be missing.
    pub gaps: Vec<QueueReason>,
}

impl NetmodLayout {
    /// `job` has at least three ranks, on two nodes. Nothing is pending before, and nothing after.
    pub fn learn(job: &mut CalibrationJob) -> Result<Self, CalibrationProblem> {
        match ucx::UcxLayout::learn(job)? {
            Some(layout) => Ok(Self::Ucx(layout)),
            None => ofi::OfiLayout::learn(job).map(Self::Ofi),
        }
    }

    /// Whether the rank runs on this module.
    pub fn is_active(&self, space: &AddressSpace, library: &MpiLibrary) -> bool {
        match self {
            Self::Ucx(layout) => layout.is_active(space, library),
            Self::Ofi(layout) => layout.is_active(space, library),
        }
    }

    /// A number that only messages change. Some messages may leave it as it is.
    pub fn traffic(&self, space: &AddressSpace, library: &MpiLibrary) -> Option<u64> {
        match self {
            Self::Ucx(layout) => layout.traffic(space, library),
            Self::Ofi(layout) => layout.traffic(space, library),
        }
    }

    /// All reading goes through `memory`, so that the caller can tell whether anything has changed.
    pub fn read(
        &self,
        space: &AddressSpace,
        library: &MpiLibrary,
        memory: &impl Memory,
    ) -> Result<NetworkQueues, QueueReason> {
        match self {
            Self::Ucx(layout) => layout.read(space, library, memory),
            Self::Ofi(layout) => layout.read(space, library, memory),
        }
    }
}
