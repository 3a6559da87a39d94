//! The start of a trace, which the recorder keeps up to date while the rank runs.

const MAGIC: [u8; 8] = *b"whytrc01";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The bytes of the header and of all whole events. The file may be longer.
    pub length: u64,
    pub state: TraceState,
    pub rank: u32,
    pub world_size: u32,
    /// As the rank knows it.
    pub pid: u32,
    /// When MPI started, in nanoseconds of the Unix epoch.
    pub started: u64,
}

/// Whether a trace is whole, and if not, why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceState {
    /// It has every call so far. The rank still runs, or has ended without finalising MPI.
    Open,
    /// It has every call, and MPI is finalised.
    Whole,
    /// In these, the rank went on without being traced.
    DiskFull,
    /// The stated limit, or the process's limit on the size of files.
    SizeLimit,
    WriteFailed,
    /// The rank has more requests, objects or threads than the recorder's tables hold.
    TablesFull,
    /// The program left an MPI call by a jump or an exception, or made one from a signal handler.
    Interrupted,
}

impl TraceState {
    const ALL: [Self; 7] = [
        Self::Open,
        Self::Whole,
        Self::DiskFull,
        Self::SizeLimit,
        Self::WriteFailed,
        Self::TablesFull,
        Self::Interrupted,
    ];
}

impl Header {
    pub const SIZE: usize = 40;
    /// Where the little-endian `length` and `state` are, so that each can be changed alone.
    pub const LENGTH_OFFSET: usize = 8;
    pub const STATE_OFFSET: usize = 24;

    pub fn to_bytes(&self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let words = [self.length, self.started].map(u64::to_le_bytes);
        let numbers = [self.state as u32, self.rank, self.world_size, self.pid];
        let numbers = numbers.map(u32::to_le_bytes);
        let parts = [&MAGIC, words.as_flattened(), numbers.as_flattened()];
        for (to, from) in bytes.iter_mut().zip(parts.into_iter().flatten()) {
            *to = *from;
        }
        bytes
    }

    /// None unless `bytes` begin with a header of this build.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        bytes.starts_with(&MAGIC).then_some(())?;
        let word = |at| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let number = |at| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let header = Self {
            length: word(Self::LENGTH_OFFSET)?,
            started: word(16)?,
            state: *TraceState::ALL.get(number(Self::STATE_OFFSET)? as usize)?,
            rank: number(28)?,
            world_size: number(32)?,
            pid: number(36)?,
        };
        (header.length >= Self::SIZE as u64 && header.rank < header.world_size).then_some(header)
    }
}
