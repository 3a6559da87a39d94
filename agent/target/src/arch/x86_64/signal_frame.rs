//! The frame that the kernel puts on the stack for a signal handler.

use super::Registers;
use crate::memory::Memory;

/// Places in the kernel's `ucontext`, which the `siginfo` follows.
const SAVED_SP: u64 = 160;
const TRAP_NUMBER: usize = 200;
const FAULT_ADDRESS: usize = 216;
const SAVED_MASK: usize = 296;
const CONTEXT_BYTES: usize = 304;
const INFO_BYTES: usize = 24;
const PAGE_FAULT: u64 = 14;
/// The frame lies below the red zone and the vector registers, which take up to 11 KiB.
const MAX_DEPTH: u64 = 16 << 10;

pub struct SignalFrame {
    /// The start of the `siginfo`. It is garbage, unless the handler asked for it.
    pub info: [u8; INFO_BYTES],
    /// Whether the thread has ever had a fault. A division by zero, which is trap 0, does not show.
    pub has_faulted: bool,
    /// If its latest fault was a page fault.
    pub fault_address: Option<u64>,
    /// The processor's number for that fault.
    pub trap: u64,
    /// The signals that were blocked before the handler began.
    pub mask: u64,
}

impl SignalFrame {
    /// `stack_pointer` is the one with which the handler returns.
    pub fn read(memory: &impl Memory, stack_pointer: u64) -> Option<Self> {
        let bytes = memory.array::<{ CONTEXT_BYTES + INFO_BYTES }>(stack_pointer)?;
        let word = |at: usize| Some(u64::from_le_bytes(*bytes[at..].first_chunk()?));
        let trap = word(TRAP_NUMBER)?;
        Some(Self {
            info: *bytes.last_chunk()?,
            has_faulted: trap != 0,
            fault_address: word(FAULT_ADDRESS).filter(|_| trap == PAGE_FAULT),
            trap,
            mask: word(SAVED_MASK)?,
        })
    }

    /// The frame of a handler that has just returned to `registers`, which is still intact below
    /// the stack pointer. `stack_start` is the lowest address of the stack.
    pub fn find_returned(
        memory: &impl Memory,
        registers: &Registers,
        stack_start: u64,
    ) -> Option<Self> {
        let sp = registers.sp();
        let start = stack_start.max(sp.saturating_sub(MAX_DEPTH));
        let below = memory.bytes(start, sp.checked_sub(start)? as usize);
        let saved = [sp, registers.pc()].map(u64::to_le_bytes);
        let found = memchr::memmem::rfind(&below, saved.as_flattened())?;
        Self::read(memory, (start + found as u64).checked_sub(SAVED_SP)?)
    }
}
