//! The results of small functions, worked out from their code, and the causes of traps.

mod aarch64;
mod x86_64;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind::Frame;
use whyhang_model::Pid;
use whyhang_target::arch::Architecture::{Aarch64, X86_64};

const MAX_INSTRUCTIONS: usize = 100;
/// No process has memory here, so the stack that is imagined hides none.
const IMAGINED_STACK: u64 = 1 << 62;

/// What the function would return for one argument, if it only follows pointers.
pub fn result_of(space: &AddressSpace, function: u64, argument: u64) -> Option<u64> {
    match space.architecture() {
        X86_64 => x86_64::result_of(space, function, argument),
        Aarch64 => aarch64::result_of(space, function, Some(argument), None),
    }
}

/// The same for a function that returns the address of a thread-local variable.
pub fn thread_local_result(space: &AddressSpace, function: u64, pointer: u64) -> Option<u64> {
    match space.architecture() {
        X86_64 => x86_64::thread_local_result(space, function, pointer),
        Aarch64 => aarch64::result_of(space, function, None, Some(pointer)),
    }
}

/// Whether a signal came as this frame left a system call, and so from no fault.
pub fn follows_system_call(space: &AddressSpace, frame: &Frame) -> bool {
    match space.architecture() {
        X86_64 => x86_64::follows_system_call(space, frame),
        Aarch64 => aarch64::follows_system_call(space, frame),
    }
}

/// The signal that an interrupted frame has sent to its own process by `tgkill` or `kill`.
pub fn signal_sent_by(space: &AddressSpace, frame: &Frame, tid: Pid) -> Option<i32> {
    match space.architecture() {
        X86_64 => x86_64::signal_sent_by(space, frame, tid.0 as u64),
        Aarch64 => aarch64::signal_sent_by(space, frame, tid.0 as u64),
    }
}

/// The signals that the thread's latest trap may have brought, the likeliest first.
pub fn signals_of_trap(space: &AddressSpace, frame: &Frame, trap: u64) -> &'static [i32] {
    match space.architecture() {
        X86_64 => x86_64::signals_of_trap(space, frame, trap),
        Aarch64 => aarch64::signals_of_trap(space, frame, trap),
    }
}
