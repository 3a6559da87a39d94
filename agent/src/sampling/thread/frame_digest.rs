//! What is compared of a frame between two samples.

use whyhang_debuginfo::unwind;
use whyhang_target::arch::Architecture;
use xxhash_rust::xxh3::xxh3_64;

use whyhang_python::VariableDigest;

/// How much of each end of a frame is compared. Between them lie only large arrays.
const FRAME_EDGE: u64 = 8 << 10;

/// Digests of a frame's variables. They tell a call from a later one made at the same line.
#[derive(Clone, Copy, Default)]
pub struct FrameDigest {
    pub interrupted: bool,
    registers: [Option<u32>; Architecture::MAX_CALLEE_SAVED],
    /// The scratch registers and red zone of an interrupted frame.
    scratch: Option<u32>,
    memory: Option<u32>,
}

impl FrameDigest {
    /// `top` is where the frame's part of the stack ends.
    pub fn new(
        frame: &unwind::Frame,
        top: Option<u64>,
        read: impl Fn(u64, u64) -> Option<Vec<u8>>,
    ) -> Self {
        let digest = |bytes: &[u8]| xxh3_64(bytes) as u32;
        let (registers, sp) = (&frame.registers, frame.registers.sp());
        let memory = top.filter(|&top| top > sp).and_then(|top| {
            let low_end = top.min(sp.saturating_add(FRAME_EDGE));
            let high_start = low_end.max(top.saturating_sub(FRAME_EDGE));
            Some(digest(
                &[read(sp, low_end)?, read(high_start, top)?].concat(),
            ))
        });
        let scratch = registers.general().and_then(|values| {
            let mut bytes = read(sp.saturating_sub(registers.architecture().red_zone()), sp)?;
            bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            Some(digest(&bytes))
        });
        let mut preserved = registers.preserved();
        Self {
            interrupted: frame.interrupted,
            registers: std::array::from_fn(|_| Some(digest(&preserved.next()??.to_le_bytes()))),
            scratch,
            memory,
        }
    }

    /// Only what is known on both sides can differ.
    pub fn differs(&self, other: &Self, trust_memory: bool) -> bool {
        let differs = |(a, b): (Option<u32>, Option<u32>)| a.is_some() && b.is_some() && a != b;
        self.registers.into_iter().zip(other.registers).any(differs)
            || differs((self.scratch, other.scratch))
            || (trust_memory && differs((self.memory, other.memory)))
    }
}

impl From<VariableDigest> for FrameDigest {
    fn from(python: VariableDigest) -> Self {
        Self {
            interrupted: python.interrupted,
            scratch: python.own,
            memory: python.shared,
            ..Self::default()
        }
    }
}
