//! What a debugger's agent writes into a rank, so that the rank can do without it at any moment.

pub const SYMBOL: &str = "WHYHANG_TRAPS";
/// It changes with the layout.
pub const MAGIC: u64 = u64::from_le_bytes(*b"whytrap2");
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
    /// Each is 0 or from [`breakpoint`], and is there for as long as its instruction is.
    pub breakpoints: [u64; MAX_BREAKPOINTS],
}

pub const fn breakpoint(address: u64, original: u8) -> u64 {
    address << 8 | original as u64
}
