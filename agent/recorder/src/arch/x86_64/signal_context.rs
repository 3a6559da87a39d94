//! The interrupted thread, as a signal handler sees it.

use core::ffi::c_int;

/// The `si_code` of the SIGTRAP that a breakpoint instruction raises: `SI_KERNEL`.
pub const BREAKPOINT_SIGNAL_CODE: c_int = 0x80;
const TRAP_FLAG: u64 = 0x100;

/// The start of `ucontext_t`.
#[repr(C)]
pub struct SignalContext {
    before: [u64; 21],
    rip: u64,
    eflags: u64,
    between: [u64; 14],
    /// The signal mask that the thread returns to.
    pub mask: u64,
}

impl SignalContext {
    /// Where the breakpoint is that has just trapped. The program counter is past it.
    pub fn breakpoint_address(&self) -> u64 {
        self.rip.wrapping_sub(1)
    }

    pub fn set_program_counter(&mut self, address: u64) {
        self.rip = address;
    }

    pub fn stop_single_stepping(&mut self) {
        self.eflags &= !TRAP_FLAG;
    }
}
