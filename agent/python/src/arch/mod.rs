//! What the reader of Python must know of the processor.

mod aarch64;
mod x86_64;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind::Frame;
use whyhang_target::arch::Architecture;
use whyhang_target::memory::Memory;

const MAX_INSTRUCTIONS: usize = 200;

/// Where a value leaves a function.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueSink {
    /// It is the function's result.
    Return,
    /// It is the first argument of a call to this function.
    Call(u64),
}

/// The known values that would leave `frame`, if the call for which it waits returned `result`.
pub fn values_after_return(
    frame: &Frame,
    result: i32,
    space: &AddressSpace,
    memory: &impl Memory,
) -> Vec<(ValueSink, u64)> {
    match space.architecture() {
        Architecture::X86_64 => x86_64::values_after_return(frame, result, space, memory),
        Architecture::Aarch64 => aarch64::values_after_return(frame, result, space, memory),
    }
}

/// Where glibc's thread descriptor has the kernel's id of the thread.
pub fn pthread_tid_offset(architecture: Architecture) -> u64 {
    match architecture {
        Architecture::X86_64 => 0x2d0,
        Architecture::Aarch64 => 0xd0,
    }
}
