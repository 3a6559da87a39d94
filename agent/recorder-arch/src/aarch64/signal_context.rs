//! The interrupted thread, as a signal handler sees it.
#![allow(unsafe_code)]

use core::ffi::c_int;

/// The `si_code` of the SIGTRAP that a breakpoint instruction raises: `TRAP_BRKPT`.
pub const BREAKPOINT_SIGNAL_CODE: c_int = 1;
/// `brk` with any immediate, and the bits that say so.
const BRK: [u32; 2] = [0xd420_0000, 0xffe0_001f];

const FPSIMD_MAGIC: u32 = 0x4650_8001;
/// FPCR's bit that has invalid operations trap. Most processors keep it clear.
const TRAPS_INVALID: u32 = 1 << 8;

/// The start of `struct fpsimd_context`, which the kernel puts before all other records.
#[repr(C, align(16))]
struct FloatState {
    magic: u32,
    size: u32,
    fpsr: u32,
    fpcr: u32,
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct SignalContext {
    before: [u64; 5],
    /// The signal mask that the thread returns to.
    pub mask: u64,
    between: [u64; 17],
    registers: [u64; 31],
    sp: u64,
    pc: u64,
    pstate: u64,
    floats: FloatState,
}

const _: () = assert!(core::mem::offset_of!(SignalContext, pc) == 440);

impl SignalContext {
    /// Where the breakpoint is that has just trapped, given the signal's address.
    pub fn breakpoint_address(&self, reported: u64) -> u64 {
        reported
    }

    /// Whether a debugger has taken that breakpoint out since. If not, it is the program's own.
    pub fn is_breakpoint_gone(&self, reported: u64) -> bool {
        // SAFETY: the thread has just fetched this instruction.
        let read = || unsafe { (self.pc as *const u32).read_volatile() };
        reported == self.pc && read() & BRK[1] != BRK[0]
    }

    pub fn set_program_counter(&mut self, address: u64) {
        self.pc = address;
    }

    /// Has invalid operations give NaN again. Nothing tells who has asked for their trap.
    pub fn mask_invalid(&mut self) -> bool {
        let traps = self.floats.magic == FPSIMD_MAGIC && self.floats.fpcr & TRAPS_INVALID != 0;
        if traps {
            self.floats.fpcr &= !TRAPS_INVALID;
        }
        traps
    }

    /// Steps end at breakpoints here, so only a watchpoint can be in the thread's way. Says whether
    /// it can go on.
    pub fn pass_debug_trap(&mut self) -> bool {
        super::watchpoints::clear_watchpoints()
    }
}
