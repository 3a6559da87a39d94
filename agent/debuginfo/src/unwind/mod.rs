//! From a thread's registers and stack to its frames.

mod branches;
mod fallback;
mod link_register;
mod poll_loop;
mod tail_calls;

use std::sync::Arc;

pub use branches::{calls_by_name, is_in_spin_loop};
pub use poll_loop::naps_between_polls;
use whyhang_model::{MAX_FRAMES, Trust};
use whyhang_target::arch::Registers;
use whyhang_target::memory::Memory;

use crate::address_space::AddressSpace;
use crate::binary::BinaryAddress;
pub use crate::cfi::StackEnd;
use crate::cfi::{SavedRegister, UnwindRule};

#[derive(Clone)]
pub struct Frame {
    pub registers: Registers,
    /// The frame was stopped between two instructions, and is not making a call.
    pub interrupted: bool,
    pub trust: Trust,
    /// Where `address` lies, unless that is outside every file.
    pub place: Option<BinaryAddress>,
    /// Inside the current instruction. A return address may lie in the next line or function.
    pub address: u64,
    rule: Option<Arc<UnwindRule>>,
}

pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub end: StackEnd,
}

pub fn unwind(registers: Registers, space: &AddressSpace, memory: &impl Memory) -> Stack {
    innermost(MAX_FRAMES, registers, space, memory)
}

/// Stops after about `limit` frames.
pub fn innermost(
    limit: usize,
    registers: Registers,
    space: &AddressSpace,
    memory: &impl Memory,
) -> Stack {
    let unwinder = Unwinder { space, memory };
    let mut frame = unwinder.frame(registers, true, Trust::Registers);
    let (mut frames, mut budget) = (Vec::new(), fallback::BUDGET);
    let end = loop {
        let caller = match unwinder.step(&frame) {
            Err(StackEnd::NoRules) => unwinder
                .guess_caller(&frame, &mut budget)
                .ok_or(StackEnd::NoRules),
            step => step,
        };
        let elided =
            (caller.as_ref().ok()).map(|caller| tail_calls::between(space, caller, &frame));
        frames.push(frame);
        frames.extend(elided.into_iter().flatten());
        match caller {
            Ok(_) if frames.len() >= limit => break StackEnd::TooDeep,
            Ok(caller) => frame = caller,
            Err(end) => break end,
        }
    };
    frames.drain(..held_by_recorder(&frames));
    Stack { frames, end }
}

/// How many frames lie below the place where a rank failed, while the recorder holds it there.
fn held_by_recorder(frames: &[Frame]) -> usize {
    fn recorders(frame: &Frame) -> Option<&BinaryAddress> {
        let place = frame.place.as_ref();
        place.filter(|it| crate::binary::role::is_recorder(it.binary.module.name()))
    }
    let mut innermost = frames.iter().take(8).enumerate();
    let held = innermost.find_map(|(index, frame)| {
        let above = frames[index..].iter();
        match recorders(frame)?.function()?.name {
            b"whyhang_on_exit" => Some(index + above.map_while(recorders).count()),
            b"whyhang_on_error" => Some(index + 2),
            // It may be running the program's own handler instead.
            _ if index > 0 && recorders(&frames[index - 1]).is_none() => None,
            b"whyhang_on_signal" | b"whyhang_on_default" => {
                Some(index + 1 + above.skip(1).position(|frame| frame.interrupted)?)
            }
            _ => None,
        }
    });
    held.filter(|&count| count < frames.len()).unwrap_or(0)
}

struct Unwinder<'a, M> {
    space: &'a AddressSpace,
    memory: &'a M,
}

impl<M: Memory> Unwinder<'_, M> {
    fn frame(&self, registers: Registers, interrupted: bool, trust: Trust) -> Frame {
        let mut address = registers.pc().wrapping_sub(u64::from(!interrupted));
        let mut place = self.space.place(address);
        let rule = place.as_ref().and_then(BinaryAddress::unwind_rule);
        // A handler returns to the very start of the signal trampoline, whose rule begins a byte
        // early for that reason. Its symbol does not.
        if rule.as_ref().is_some_and(|rule| rule.is_signal) {
            address = registers.pc();
            place = self.space.place(address);
        }
        Frame {
            registers,
            interrupted,
            trust,
            place,
            address,
            rule,
        }
    }

    /// Finds the caller by the compiler's rule.
    fn step(&self, frame: &Frame) -> Result<Frame, StackEnd> {
        (self.caller_above_vectors(frame))
            .map_or_else(|| self.step_from(frame, &frame.registers, Trust::Cfi), Ok)
    }

    fn step_from(&self, frame: &Frame, own: &Registers, trust: Trust) -> Result<Frame, StackEnd> {
        let rule = frame.rule.as_ref().ok_or(StackEnd::NoRules)?;
        let caller = rule.apply(own, self.memory)?;
        let caller = caller.with_frame(self.space.without_signature(caller.pc()), caller.sp());
        // A signal may strike on another stack, or at a wild address. A function that keeps its
        // return address in a register may have an empty frame.
        let climbs = caller.sp() > own.sp() || (frame.interrupted && caller.sp() == own.sp());
        if rule.is_signal || (climbs && self.space.is_code(caller.pc())) {
            Ok(self.frame(caller, rule.is_signal, trust))
        } else {
            Err(StackEnd::Corrupt)
        }
    }
}

impl Frame {
    /// The stack pointer that its caller had before the call.
    pub fn cfa(&self, memory: &impl Memory) -> Option<u64> {
        self.rule.as_ref()?.cfa(&self.registers, memory)
    }

    pub fn saved(&self, register: gimli::Register, memory: &impl Memory) -> SavedRegister {
        match &self.rule {
            Some(rule) => rule.saved(register, &self.registers, memory),
            // A function that left by a jump has put everything back.
            None if matches!(self.trust, Trust::TailCall | Trust::Callee) => {
                SavedRegister::Untouched
            }
            None => SavedRegister::Lost,
        }
    }

    /// The run-time address at which the frame's function starts.
    fn function_start(&self) -> Option<u64> {
        let place = self.place.as_ref()?;
        let by_rule = self.rule.as_ref().map(|rule| rule.function.start);
        let start = by_rule.or_else(|| Some(place.function()?.start))?;
        Some(self.address.wrapping_sub(place.offset).wrapping_add(start))
    }
}
