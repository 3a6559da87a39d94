//! Noting what the runtimes of C++ and Fortran forget before a rank dies or hangs.
//!
//! As with MPI, nothing is exported for this, so the loader binds each name as it would have.
#![allow(unsafe_code)]

mod arch;
mod fortran;
mod throws;

use whyhang_recorder_abi::layout::RuntimeNotes;

/// Threads that write at once may mix their entries, which agents check against the exception.
#[unsafe(no_mangle)]
// SAFETY: it is made of plain numbers.
static mut WHYHANG_RUNTIME_NOTES: RuntimeNotes = unsafe { core::mem::zeroed() };

/// For the runtimes that are loaded by now. No other thread may be loading a library.
pub fn hook() {
    throws::hook();
    fortran::hook();
}
