//! x86-64, with the System V calling convention.

mod call_sites;
mod hashing;
mod observer;
mod signal_context;
mod stubs;
pub mod syscall;
mod tls;
mod unwind_table;

pub use call_sites::got_entry_of_call;
pub use hashing::hash_lines;
pub(crate) use observer::observer_body;
pub use signal_context::{BREAKPOINT_SIGNAL_CODE, SignalContext};
pub use stubs::SavedArguments;
pub(crate) use stubs::{enter_body, stub_body};
pub use tls::{thread_descriptor, thread_local_words};
pub use unwind_table::OUTERMOST_EVERYWHERE;

pub const PAGE: usize = 4096;

/// Whether a relocation of this type fills a word with the address of a symbol.
pub fn is_symbol_relocation(kind: u32) -> bool {
    const R_X86_64_64: u32 = 1;
    const R_X86_64_GLOB_DAT: u32 = 6;
    const R_X86_64_JUMP_SLOT: u32 = 7;
    matches!(kind, R_X86_64_64 | R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT)
}
