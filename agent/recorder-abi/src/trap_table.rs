//! What a debugger's agent writes into a rank, so that the rank can do without it at any moment.

use crate::arch::CodeUnit;

pub const SYMBOL: &str = "WHYHANG_TRAPS";
/// It changes with the layout.
pub const MAGIC: u64 = u64::from_le_bytes(*b"whytrap3");
pub const MAX_BREAKPOINTS: usize = 1 << 15;
/// The `si_errno` of a SIGTRAP that the agent has queued itself.
pub const AGENT_SIGNAL: i32 = 0x7768_7968;

#[repr(C)]
pub struct TrapTable {
    /// Set by the recorder once it handles SIGTRAP.
    pub magic: u64,
    /// Set by the recorder while the program has a handler of its own.
    pub program_handles: u64,
    /// Set by the agent while traps of steps and of watchpoints are its own.
    pub is_debugged: u64,
    /// Set by the agent, for good, before it first has invalid operations raise SIGFPE.
    pub has_unmasked_invalid: u64,
    /// The thread whose signal mask the agent changed last, that mask, and the thread's own.
    pub masked: [u64; 3],
    /// Each is there for as long as its instruction is.
    pub breakpoints: [Breakpoint; MAX_BREAKPOINTS],
}

/// None crosses a page, so an agent that is killed has written all of one, or nothing.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Breakpoint {
    pub address: u64,
    original: u64,
}

impl Breakpoint {
    pub const NONE: Self = Self::new(0, 0);

    pub const fn new(address: u64, original: CodeUnit) -> Self {
        Self {
            address,
            original: original as u64,
        }
    }

    pub fn original(self) -> CodeUnit {
        self.original as CodeUnit
    }

    pub fn words(self) -> [u64; 2] {
        [self.address, self.original]
    }
}
