//! Getting between the program and the functions that it calls.

mod libc_exports;
mod local_stubs;
pub mod redirect;
mod runtimes;
mod stubs;
pub mod trap_hooks;
