//! The kernel's `ucontext`, which the `siginfo` follows.

use crate::arch::signal_frame::{INFO_BYTES, SignalFrame};
use crate::memory::Memory;

pub const SAVED_SP: usize = 160;
const TRAP_NUMBER: usize = 200;
const FAULT_ADDRESS: usize = 216;
const SAVED_MASK: usize = 296;
const CONTEXT_BYTES: usize = 304;
const PAGE_FAULT: u64 = 14;

pub fn read(memory: &impl Memory, address: u64) -> Option<SignalFrame> {
    let bytes = memory.array::<{ CONTEXT_BYTES + INFO_BYTES }>(address)?;
    let word = |at: usize| Some(u64::from_le_bytes(*bytes[at..].first_chunk()?));
    let trap = word(TRAP_NUMBER)?;
    Some(SignalFrame {
        info: *bytes.last_chunk()?,
        has_faulted: trap != 0,
        fault_address: word(FAULT_ADDRESS).filter(|_| trap == PAGE_FAULT),
        trap,
        mask: word(SAVED_MASK)?,
    })
}
