//! The library that `whyhang run` preloads into ranks. It notes each MPI call in the rank's own
//! memory, where an agent reads it.
//!
//! It uses no MPI header, passing handles as machine words, so one build serves all libraries. It
//! depends on nothing but the C library, and records nothing in a process until `MPI_Init`. In a
//! launcher, it sees to it that the ranks get it too.
#![cfg_attr(standalone, no_std)]

mod abi;
mod arguments;
mod callbacks;
mod collectives;
mod dispatch;
mod elf;
mod entry;
mod failure;
mod groups;
mod launchers;
mod libc_wrappers;
mod lifecycle;
mod pending;
mod point_to_point;
mod python;
mod redirect;
mod requests;
mod signals;
mod state;
mod store;
mod strict;
mod sys;
mod thread;
mod timers;
mod traps;
mod watcher;
mod windows;

#[cfg(standalone)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::die(b"whyhang: the recorder failed; run with --no-recorder\n")
}
