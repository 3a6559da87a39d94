//! The frame that the kernel puts on the stack for a signal handler.

use super::{Architecture, Registers, aarch64, x86_64};
use crate::memory::Memory;

pub(super) const INFO_BYTES: usize = 24;
/// The frame lies below the red zone and the vector registers, which take up to 11 KiB.
pub(super) const MAX_DEPTH: u64 = 16 << 10;

pub struct SignalFrame {
    /// The start of the `siginfo`. It is garbage, unless the handler asked for it.
    pub info: [u8; INFO_BYTES],
    /// Whether the thread has ever had a fault. A division by zero does not show.
    pub has_faulted: bool,
    /// If its latest fault was a page fault.
    pub fault_address: Option<u64>,
    /// The processor's description of that fault: the trap's number, or the syndrome register.
    pub trap: u64,
    /// The signals that were blocked before the handler began.
    pub mask: u64,
}

impl SignalFrame {
    /// `returning` are the registers with which the handler returns.
    pub fn read(memory: &impl Memory, returning: &Registers) -> Option<Self> {
        Self::at(returning.architecture(), memory, returning.sp())
    }

    fn at(architecture: Architecture, memory: &impl Memory, address: u64) -> Option<Self> {
        match architecture {
            Architecture::X86_64 => x86_64::signal_frame::read(memory, address),
            Architecture::Aarch64 => aarch64::signal_frame::read(memory, address),
        }
    }

    /// The frame of a handler that has just returned to `registers`, which is still intact below
    /// the stack pointer. `stack_start` is the lowest address of the stack.
    pub fn find_returned(
        memory: &impl Memory,
        registers: &Registers,
        stack_start: u64,
    ) -> Option<Self> {
        let (architecture, sp) = (registers.architecture(), registers.sp());
        let start = stack_start.max(sp.saturating_sub(MAX_DEPTH));
        let below = memory.bytes(start, sp.checked_sub(start)? as usize);
        let saved = [sp, registers.pc()].map(u64::to_le_bytes);
        let found = start + memchr::memmem::rfind(&below, saved.as_flattened())? as u64;
        let offset = match architecture {
            Architecture::X86_64 => x86_64::signal_frame::SAVED_SP,
            Architecture::Aarch64 => aarch64::signal_frame::SAVED_SP,
        };
        Self::at(architecture, memory, found.checked_sub(offset as u64)?)
    }
}
