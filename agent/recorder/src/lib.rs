//! The library that `whyhang run` preloads into ranks. It notes each MPI call in the rank's own
//! memory, where an agent reads it.
//!
//! It uses no MPI header, passing handles as machine words, so one build serves all libraries. It
//! depends on nothing but the C library, and records nothing in a process until MPI has started. In
//! a launcher, it sees to it that the ranks get it too.
//!
//! The modules are layers. From the bottom, each uses only those before it: `sys`,
//! `library`, `record`, `agent`, `signals`, `debugger`, `python`, `sites`,
//! `tracing`, `calls`, `intercept`, `launchers` and `startup`.
#![cfg_attr(standalone, no_std)]

mod agent;
mod calls;
mod debugger;
mod intercept;
mod launchers;
mod library;
mod python;
mod record;
mod signals;
mod sites;
mod startup;
mod sys;
mod tracing;

#[cfg(standalone)]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let (file, mut line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    let (mut digits, mut first) = ([b'0'; 10], 10);
    while line > 0 && first > 0 {
        first -= 1;
        digits[first] += (line % 10) as u8;
        line /= 10;
    }
    sys::die(&[
        b"whyhang: internal error in the recorder, at ",
        file.as_bytes(),
        b":",
        &digits[first..],
        b"
This is a bug in whyhang, not in your job. Please report it, and run with --no-recorder.
",
    ])
}
