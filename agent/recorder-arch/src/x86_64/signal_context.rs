//! The interrupted thread, as a signal handler sees it.
#![allow(unsafe_code)]

use core::ffi::c_int;

/// The `si_code` of the SIGTRAP that a breakpoint instruction raises: `SI_KERNEL`.
pub const BREAKPOINT_SIGNAL_CODE: c_int = 0x80;
const TRAP_FLAG: u64 = 0x100;

/// The bits that mask invalid operations, in the x87's control word and in MXCSR.
const X87_INVALID: u16 = 1;
const SSE_INVALID: u32 = 0x80;

/// The start of what `fxsave` writes.
#[repr(C)]
struct FloatState {
    x87_control: u16,
    between: [u16; 11],
    mxcsr: u32,
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct SignalContext {
    before: [u64; 21],
    rip: u64,
    eflags: u64,
    between: [u64; 5],
    floats: *mut FloatState,
    reserved: [u64; 8],
    /// The signal mask that the thread returns to.
    pub mask: u64,
}

impl SignalContext {
    /// Where the breakpoint is that has just trapped, given the signal's address. The kernel gives
    /// none, but an agent that has seen the trap has put it there.
    pub fn breakpoint_address(&self, reported: u64) -> u64 {
        match reported {
            0 => self.rip.wrapping_sub(1),
            known => known,
        }
    }

    /// Whether a debugger has taken that breakpoint out since. If not, it is the program's own.
    pub fn is_breakpoint_gone(&self, reported: u64) -> bool {
        reported != 0
    }

    pub fn set_program_counter(&mut self, address: u64) {
        self.rip = address;
    }

    /// Has invalid operations give NaN again. False if the program has asked for their trap itself,
    /// which it does in both units, and a debugger only in one.
    pub fn mask_invalid(&mut self) -> bool {
        // SAFETY: it is null, or points into the same frame of the kernel's.
        let floats = unsafe { self.floats.as_mut() };
        let floats = floats.filter(|it| it.x87_control & X87_INVALID != 0);
        floats.map(|it| it.mxcsr |= SSE_INVALID).is_some()
    }

    /// Ends a step, and says that the thread can go on. Only a tracer can clear the debug registers.
    /// Until the guard has, each write traps.
    pub fn pass_debug_trap(&mut self) -> bool {
        self.eflags &= !TRAP_FLAG;
        true
    }
}
