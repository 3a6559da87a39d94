//! aarch64: the results of small functions, worked out from their code, and the causes of traps.

use gimli::AArch64;
use nix::libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::arch::aarch64::emulator::{Emulator, LINK_REGISTER, Outcome, STACK_POINTER};
use whyhang_debuginfo::arch::aarch64::words;
use whyhang_debuginfo::unwind::Frame;
use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;
use whyhang_target::arch::aarch64::signal_frame::exception_class;
use whyhang_target::arch::aarch64::syscall::{self, KILL, SyscallPhase, TGKILL};

use super::{IMAGINED_STACK, MAX_INSTRUCTIONS};

/// It follows calls too, such as that of the loader's function which finds a thread-local variable.
pub fn result_of(
    space: &AddressSpace,
    mut at: u64,
    argument: Option<u64>,
    thread_pointer: Option<u64>,
) -> Option<u64> {
    let mut emulator = Emulator::new(&space.memory);
    (emulator.registers[0], emulator.thread_pointer) = (argument, thread_pointer);
    emulator.registers[LINK_REGISTER..=STACK_POINTER].fill(Some(IMAGINED_STACK));
    for _ in 0..MAX_INSTRUCTIONS {
        let next = at.checked_add(INSTRUCTION_BYTES)?;
        at = match emulator.step(word_at(space, at)?, at)? {
            Outcome::Next => next,
            Outcome::Jump(target) => target,
            Outcome::Call(target) => {
                emulator.registers[LINK_REGISTER] = Some(next);
                target?
            }
            Outcome::Return => emulator.registers[LINK_REGISTER]?,
            Outcome::Undecided => break,
        };
        if at == IMAGINED_STACK {
            return emulator.registers[0];
        }
    }
    None
}

pub fn follows_system_call(space: &AddressSpace, frame: &Frame) -> bool {
    syscall::phase(frame.registers.pc(), &space.memory).is_some()
}

pub fn signal_sent_by(space: &AddressSpace, frame: &Frame, tid: u64) -> Option<i32> {
    (syscall::phase(frame.registers.pc(), &space.memory)? == SyscallPhase::After).then_some(())?;
    let [number, second, third] =
        [AArch64::X8, AArch64::X1, AArch64::X2].map(|it| frame.registers.get(it));
    let signal = match number? {
        KILL => second?,
        TGKILL if second? == tid => third?,
        _ => return None,
    };
    Some(signal as i32)
}

/// Older kernels leave no syndrome for an undefined instruction.
pub fn signals_of_trap(space: &AddressSpace, frame: &Frame, syndrome: u64) -> &'static [i32] {
    const MISALIGNED: u64 = 0x21;
    let is_undefined = || word_at(space, frame.registers.pc()).is_some_and(|it| it >> 16 == 0);
    match exception_class(syndrome) {
        0 if syndrome == 0 && !is_undefined() => &[],
        // Undefined, a branch without a landing pad, a system register, or a wrong signature.
        0 | 0x0d | 0x18 | 0x1c => &[SIGILL],
        0x24 if syndrome & 0x3f == MISALIGNED => &[SIGBUS],
        0x20 | 0x24 => &[SIGSEGV, SIGBUS],
        0x22 | 0x26 => &[SIGBUS],
        0x2c => &[SIGFPE],
        _ => &[],
    }
}

fn word_at(space: &AddressSpace, address: u64) -> Option<u32> {
    words(space.place(address)?.code()).next()
}
