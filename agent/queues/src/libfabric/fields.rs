//! Reading libfabric's structures as the words that they are made of.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::gap::QueueReason;
use whyhang_target::memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadError {
    Unreadable(u64),
    Inconsistent,
    TooManyEntries,
}

impl ReadError {
    pub fn reason(self, space: &AddressSpace) -> QueueReason {
        let in_core = space.live_thread().is_none();
        match self {
            Self::Unreadable(address) if in_core && space.maps.find(address).is_some() => {
                QueueReason::MemoryNotInCore
            }
            Self::Unreadable(_) | Self::Inconsistent => QueueReason::Inconsistent { in_core },
            Self::TooManyEntries => QueueReason::TooManyEntries,
        }
    }
}

pub fn require(holds: bool) -> Result<(), ReadError> {
    holds.then_some(()).ok_or(ReadError::Inconsistent)
}

pub fn word(memory: &impl Memory, base: u64, offset: u64) -> Result<u64, ReadError> {
    words(memory, base, offset).map(|[word]| word)
}

pub fn words<const N: usize>(
    memory: &impl Memory,
    base: u64,
    offset: u64,
) -> Result<[u64; N], ReadError> {
    let mut bytes = [[0; 8]; N];
    fill(memory, base.wrapping_add(offset), bytes.as_flattened_mut())?;
    Ok(bytes.map(u64::from_le_bytes))
}

/// `count` words, in one piece.
pub fn table(memory: &impl Memory, start: u64, count: usize) -> Result<Vec<u64>, ReadError> {
    let mut bytes = vec![[0; 8]; count];
    fill(memory, start, bytes.as_flattened_mut())?;
    Ok(bytes.into_iter().map(u64::from_le_bytes).collect())
}

fn fill(memory: &impl Memory, start: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
    match memory.read(start, buffer) {
        count if count == buffer.len() => Ok(()),
        count => Err(ReadError::Unreadable(start.wrapping_add(count as u64))),
    }
}

/// The offset of the first word among `bytes` at `base` that passes `test`, given its offset and value.
pub fn find_field(
    memory: &impl Memory,
    base: u64,
    bytes: usize,
    mut test: impl FnMut(u64, u64) -> bool,
) -> Option<u64> {
    let bytes = memory.bytes(base, bytes);
    let mut fields = (0..).step_by(8).zip(bytes.as_chunks().0);
    let found = fields.find(|(offset, value)| test(*offset, u64::from_le_bytes(**value)));
    found.map(|(offset, _)| offset)
}
