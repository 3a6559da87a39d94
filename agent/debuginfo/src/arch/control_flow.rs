//! Where an instruction leads, for stepping.

use whyhang_target::arch::{Architecture, Registers};
use whyhang_target::memory::Memory;

use super::{aarch64, x86_64};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ControlFlow {
    /// To the next instruction.
    Next,
    Call,
    Return,
    Jump(u64),
    /// To this address, or to the next instruction.
    Branch(u64),
    /// An indirect jump, or an instruction that the decoder does not know.
    Unknown,
}

/// A single step that is made with breakpoints, and not by the processor.
#[derive(Clone, Debug, PartialEq)]
pub struct Passage {
    pub start: u64,
    /// The instructions that may run. None of them may have a breakpoint.
    pub inside: Vec<u64>,
    /// The thread comes to one of these.
    pub ends: Vec<u64>,
    pub wait: Option<Wait>,
    /// The start of the atomic sequence that the step begins within. Its store is bound to fail.
    pub retry: Option<u64>,
}

/// Why a step may not end until another thread has run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    SystemCall,
    Spin,
}

/// Also gives the address of the next instruction. `code` is what lies at `address`. An atomic
/// sequence counts as one instruction.
pub fn control_flow(architecture: Architecture, code: &[u8], address: u64) -> (ControlFlow, u64) {
    match architecture {
        Architecture::X86_64 => x86_64::control_flow::control_flow(code, address),
        Architecture::Aarch64 => aarch64::control_flow::control_flow(code, address),
    }
}

/// Whether `code`, which has no lines, is the rest of a linker's way to a distant function.
pub fn is_in_veneer(architecture: Architecture, code: &[u8]) -> bool {
    architecture == Architecture::Aarch64 && aarch64::control_flow::is_in_veneer(code)
}

/// None where the processor steps a thread. aarch64's kernel would go on stepping it after its
/// tracer is killed, and no signal handler could end that.
pub fn passage(
    registers: &Registers,
    memory: &impl Memory,
    without_signature: impl Fn(u64) -> u64,
) -> Option<Passage> {
    (registers.architecture() == Architecture::Aarch64)
        .then(|| aarch64::control_flow::passage(registers, memory, without_signature))
}

/// For a thread at the end of `done`, in the function whose code is `done` and `rest`: where its
/// caller wants a large result. None if the function returns that address, or may have lost it.
pub fn result_address(registers: &Registers, done: &[u8], rest: &[u8]) -> Option<u64> {
    (registers.architecture() == Architecture::Aarch64).then_some(())?;
    aarch64::control_flow::result_address(registers, done, rest)
}
