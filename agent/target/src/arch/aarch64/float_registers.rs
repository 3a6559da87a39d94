//! The vector registers of a stopped thread, and the register that controls its arithmetic.

use whyhang_model::Pid;

use super::register_sets::{NT_ARM_SVE, NT_PRFPREG};
use super::sys;
use crate::arch::core_format::words;

/// SVE's registers in streaming mode.
const NT_ARM_SSVE: u32 = 0x40b;
const SVE_HEADER_BYTES: usize = 16;
const VECTOR_BYTES: usize = 16;
const PLAIN_BYTES: usize = 528;

/// One of the kernel's register sets, with v0 to v31 and FPCR somewhere in it.
pub struct FloatRegisters {
    kind: u32,
    bytes: Vec<u8>,
    first: usize,
    stride: usize,
    control: usize,
}

impl FloatRegisters {
    pub fn read(tid: Pid) -> Option<Self> {
        let bytes = sys::read_set(tid, NT_PRFPREG, PLAIN_BYTES).ok()?;
        (bytes.len() == PLAIN_BYTES).then_some(Self {
            kind: NT_PRFPREG,
            bytes,
            first: 0,
            stride: VECTOR_BYTES,
            control: 32 * VECTOR_BYTES + 4,
        })
    }

    /// To write the plain set would clear the upper parts of all SVE registers that are in use.
    fn read_for_writing(tid: Pid) -> Option<Self> {
        for kind in [NT_ARM_SVE, NT_ARM_SSVE] {
            let header = sys::read_set(tid, kind, SVE_HEADER_BYTES).unwrap_or_default();
            let in_use = words(&header).filter(|[_, rest]| rest >> 32 & 1 != 0);
            let Some([sizes, rest]) = in_use else {
                continue;
            };
            let (size, stride) = (sizes as u32 as usize, usize::from(rest as u16));
            // Behind the vectors are 17 predicates, FPSR and FPCR.
            let status = (SVE_HEADER_BYTES + 32 * stride + 17 * stride / 8).next_multiple_of(16);
            let bytes = sys::read_set(tid, kind, size).ok()?;
            return (stride >= VECTOR_BYTES && bytes.len() >= status + 8).then_some(Self {
                kind,
                bytes,
                first: SVE_HEADER_BYTES,
                stride,
                control: status + 4,
            });
        }
        Self::read(tid)
    }

    /// `index` is below 32.
    pub fn vector(&self, index: usize) -> &[u8] {
        &self.bytes[self.first + index * self.stride..][..VECTOR_BYTES]
    }

    pub fn control(&self) -> u32 {
        (self.bytes[self.control..].first_chunk()).map_or(0, |bytes| u32::from_le_bytes(*bytes))
    }

    fn write(mut self, tid: Pid, offset: usize, bytes: &[u8]) -> Option<()> {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        sys::write_set(tid, self.kind, &self.bytes).ok()
    }
}

/// Replaces the low bytes of a vector. `index` is below 32.
pub fn write_vector(tid: Pid, index: usize, bytes: &[u8]) -> Option<()> {
    let all = FloatRegisters::read_for_writing(tid).filter(|_| bytes.len() <= VECTOR_BYTES)?;
    let offset = all.first + index * all.stride;
    all.write(tid, offset, bytes)
}

pub fn write_control(tid: Pid, control: u32) -> Option<()> {
    let all = FloatRegisters::read_for_writing(tid)?;
    let offset = all.control;
    all.write(tid, offset, &control.to_le_bytes())
}
