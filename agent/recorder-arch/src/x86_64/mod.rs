//! x86-64, with the System V calling convention.

mod call_sites;
mod hashing;
mod memory;
mod observer;
mod return_addresses;
mod signal_context;
mod stubs;
pub mod syscall;
mod tls;

pub use call_sites::got_entry_of_call;
pub use hashing::hash_lines;
pub use memory::{order_stores, page_size};
pub use return_addresses::{place_of_return_address, without_signature};
pub use signal_context::{BREAKPOINT_SIGNAL_CODE, SignalContext};
pub use stubs::SavedArguments;
pub use tls::{thread_local_words, thread_pointer};

use crate::unwind_table::{UnwindTable, outermost_everywhere};

/// The columns in unwind tables.
const STACK_POINTER: u8 = 7;
const RETURN_ADDRESS: u8 = 16;

pub static OUTERMOST_EVERYWHERE: UnwindTable = outermost_everywhere(STACK_POINTER, RETURN_ADDRESS);

/// What `__builtin_trap` raises: SIGILL.
pub const TRAP_SIGNAL: core::ffi::c_int = 4;

/// Whether a relocation of this type fills a word with the address of a symbol.
pub fn is_symbol_relocation(kind: u32) -> bool {
    const R_X86_64_64: u32 = 1;
    const R_X86_64_GLOB_DAT: u32 = 6;
    const R_X86_64_JUMP_SLOT: u32 = 7;
    matches!(kind, R_X86_64_64 | R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT)
}
