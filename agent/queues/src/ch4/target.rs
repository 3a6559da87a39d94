//! Reading the fields of one rank's structures.

use whyhang_debuginfo::binary::mpi_library::Abi;
use whyhang_model::gap::QueueReason;
use whyhang_target::memory::Memory;

pub type Result<T> = std::result::Result<T, QueueReason>;

pub struct Target<'a, M> {
    pub memory: &'a M,
    /// What the rank adds to the link-time addresses of MPICH's variables.
    pub bias: u64,
    pub abi: Abi,
    pub in_core: bool,
}

impl<M: Memory> Target<'_, M> {
    pub fn variable(&self, address: u64) -> u64 {
        self.bias.wrapping_add(address)
    }

    pub fn inconsistent(&self) -> QueueReason {
        let in_core = self.in_core;
        QueueReason::Inconsistent { in_core }
    }

    pub fn array<const N: usize>(&self, base: u64, offset: u64) -> Result<[u8; N]> {
        (self.memory.array(base.wrapping_add(offset))).ok_or_else(|| self.unreadable())
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let bytes = self.memory.bytes(address, length);
        (bytes.len() == length)
            .then_some(bytes)
            .ok_or_else(|| self.unreadable())
    }

    pub fn word(&self, base: u64, offset: u64) -> Result<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    pub fn int(&self, base: u64, offset: u64) -> Result<i32> {
        self.array(base, offset).map(i32::from_le_bytes)
    }

    /// An `int` that can only be from zero to `limit`.
    pub fn count(&self, base: u64, offset: u64, limit: u32) -> Result<u32> {
        let count = u32::try_from(self.int(base, offset)?).ok();
        (count.filter(|&count| count <= limit)).ok_or_else(|| self.inconsistent())
    }

    /// A context id has two bytes or four, depending on the release and its configuration.
    pub fn context_id(&self, base: u64, offset: u64, is_wide: bool) -> Result<u32> {
        match is_wide {
            true => self.array(base, offset).map(u32::from_le_bytes),
            false => Ok(u16::from_le_bytes(self.array(base, offset)?).into()),
        }
    }

    fn unreadable(&self) -> QueueReason {
        match self.in_core {
            true => QueueReason::MemoryNotInCore,
            false => self.inconsistent(),
        }
    }
}
