//! Reading the fields of UCX's structures, and the ways in which that fails.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::gap::QueueReason;
use whyhang_target::memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerError {
    Unreadable(u64),
    Inconsistent,
    CountMismatch {
        found: u64,
        counted: u64,
    },
    TooManyEntries,
    /// The network card matches tags, so it may know more than the lists do.
    Offloaded,
}

impl WorkerError {
    /// Most cores lack shared memory, where unexpected messages can lie.
    pub fn is_missing_from_core(self, space: &AddressSpace) -> bool {
        space.live_thread().is_none()
            && matches!(self, Self::Unreadable(address) if space.maps.find(address).is_some())
    }

    pub fn reason(self, space: &AddressSpace) -> QueueReason {
        let in_core = space.live_thread().is_none();
        match self {
            _ if self.is_missing_from_core(space) => QueueReason::MemoryNotInCore,
            Self::Unreadable(_) | Self::Inconsistent => QueueReason::Inconsistent { in_core },
            Self::CountMismatch { found, counted } => QueueReason::CountMismatch { found, counted },
            Self::TooManyEntries => QueueReason::TooManyEntries,
            Self::Offloaded => QueueReason::UnreadableTransport {
                name: "UCX with hardware tag matching".into(),
            },
        }
    }
}

pub fn require(holds: bool) -> Result<(), WorkerError> {
    holds.then_some(()).ok_or(WorkerError::Inconsistent)
}

pub fn require_count(found: usize, counted: u64) -> Result<(), WorkerError> {
    match found as u64 {
        found if found == counted => Ok(()),
        found => Err(WorkerError::CountMismatch { found, counted }),
    }
}

pub fn word(memory: &impl Memory, base: u64, offset: u64) -> Result<u64, WorkerError> {
    let address = base.wrapping_add(offset);
    memory.word(address).ok_or(WorkerError::Unreadable(address))
}

pub fn unsigned(memory: &impl Memory, base: u64, offset: u64) -> Result<u32, WorkerError> {
    let address = base.wrapping_add(offset);
    let bytes = memory.array(address);
    (bytes.map(u32::from_le_bytes)).ok_or(WorkerError::Unreadable(address))
}

/// An array of structures of `size` bytes, read in one piece: the address of each, and its word at
/// `offset`.
pub fn column(
    memory: &impl Memory,
    start: u64,
    count: u64,
    size: u64,
    offset: u64,
) -> Result<Vec<(u64, u64)>, WorkerError> {
    let bytes = memory.bytes(start, (count * size) as usize);
    if bytes.len() as u64 != count * size {
        return Err(WorkerError::Unreadable(
            start.wrapping_add(bytes.len() as u64),
        ));
    }
    let rows = (0..).zip(bytes.chunks_exact(size as usize));
    let cells = rows.filter_map(|(index, row): (u64, _)| {
        let value = u64::from_le_bytes(*row.get(offset as usize..)?.first_chunk()?);
        Some((start.wrapping_add(index * size), value))
    });
    Ok(cells.collect())
}
