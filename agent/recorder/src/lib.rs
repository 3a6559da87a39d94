//! The library that `whyhang run` preloads into ranks. It notes each MPI call in the rank's own
//! memory, where an agent reads it.
//!
//! It uses no MPI header, passing handles as machine words, so one build serves all libraries. It
//! depends on nothing but the C library, and records nothing in a process until `MPI_Init`. In a
//! launcher, it sees to it that the ranks get it too.
//!
//! The modules are layers. From the bottom, each uses only those before it: `arch`, `sys`,
//! `containers`, `library`, `record`, `agent`, `signals`, `debugger`, `python`, `calls`,
//! `intercept`, `launchers` and `startup`.
#![cfg_attr(standalone, no_std)]

mod agent;
mod arch;
mod calls;
mod containers;
mod debugger;
mod intercept;
mod launchers;
mod library;
mod python;
mod record;
mod signals;
mod startup;
mod sys;

#[cfg(standalone)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::die(b"whyhang: the recorder failed; run with --no-recorder\n")
}
