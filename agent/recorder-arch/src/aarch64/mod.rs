//! aarch64, with the AAPCS64.
//!
//! Each entry begins with `bti c`, and jumps on through x16, which such a pad in the library admits.
//! Both that and `xpaclri` are written as hints, which older processors skip.

mod call_sites;
mod hashing;
mod memory;
mod observer;
mod return_addresses;
mod signal_context;
mod stubs;
pub mod syscall;
mod tls;
mod watchpoints;

pub use call_sites::got_entry_of_call;
pub use hashing::hash_lines;
pub use memory::{order_stores, page_size};
pub use return_addresses::{place_of_return_address, without_signature};
pub use signal_context::{BREAKPOINT_SIGNAL_CODE, SignalContext};
pub use stubs::SavedArguments;
pub use tls::{thread_local_words, thread_pointer};

use crate::unwind_table::{UnwindTable, outermost_everywhere};

/// The columns in unwind tables.
const STACK_POINTER: u8 = 31;
const RETURN_ADDRESS: u8 = 30;

pub static OUTERMOST_EVERYWHERE: UnwindTable = outermost_everywhere(STACK_POINTER, RETURN_ADDRESS);

/// What `__builtin_trap` raises: SIGTRAP.
pub const TRAP_SIGNAL: core::ffi::c_int = 5;

/// Whether a relocation of this type fills a word with the address of a symbol.
pub fn is_symbol_relocation(kind: u32) -> bool {
    const R_AARCH64_ABS64: u32 = 257;
    const R_AARCH64_GLOB_DAT: u32 = 1025;
    const R_AARCH64_JUMP_SLOT: u32 = 1026;
    matches!(
        kind,
        R_AARCH64_ABS64 | R_AARCH64_GLOB_DAT | R_AARCH64_JUMP_SLOT
    )
}
