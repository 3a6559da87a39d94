//! The library that `whyhang run` preloads into ranks. It notes each MPI call in the rank's own
//! memory, where an agent reads it.
//!
//! It uses no MPI header, passing handles as machine words, so one build serves all libraries. It
//! depends on nothing but the C library, and does nothing in a process until `MPI_Init`, unless a
//! debugger waits for its start or the process is a launcher.
#![cfg_attr(standalone, no_std)]

#[macro_use]
mod calls;

mod abi;
mod arguments;
mod callbacks;
mod collectives;
mod dispatch;
mod entry;
mod failure;
mod launchers;
mod layout;
mod lifecycle;
mod pending;
mod point_to_point;
mod python;
mod requests;
mod state;
mod store;
mod surplus;
mod sys;
mod thread;
mod timers;
mod watcher;
mod windows;

#[cfg(standalone)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::die(b"whyhang: the recorder failed; run with --no-recorder\n")
}
