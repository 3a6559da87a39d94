//! Evaluating the few instructions that follow a call, to find out where its result leads.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::arch::aarch64::emulator::{Emulator, LINK_REGISTER, Outcome};
use whyhang_debuginfo::arch::aarch64::words;
use whyhang_debuginfo::unwind::Frame;
use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;
use whyhang_target::memory::Memory;

use super::{MAX_INSTRUCTIONS, ValueSink};

const FIRST_CALLEE_SAVED: usize = 19;

pub fn values_after_return(
    frame: &Frame,
    result: i32,
    space: &AddressSpace,
    memory: &impl Memory,
) -> Vec<(ValueSink, u64)> {
    let mut emulator = Emulator::new(memory);
    emulator.registers = std::array::from_fn(|it| frame.registers.get(gimli::Register(it as u16)));
    emulator.registers[0] = Some((result as u32).into());
    let (mut at, mut outputs) = (frame.registers.pc(), Vec::new());
    for _ in 0..MAX_INSTRUCTIONS {
        let word = space.place(at).and_then(|place| words(place.code()).next());
        let outcome = word.and_then(|word| emulator.step(word, at));
        at = at.wrapping_add(INSTRUCTION_BYTES);
        let leaving = |sink| Some((sink, emulator.registers[0]?));
        match outcome {
            // A branch that depends on the unknown is the stack protector's, and is not taken.
            Some(Outcome::Next | Outcome::Undecided) => {}
            Some(Outcome::Jump(target)) => at = target,
            Some(Outcome::Call(target)) => {
                outputs.extend(leaving(ValueSink::Call(target.unwrap_or(0))));
                emulator.registers[..FIRST_CALLEE_SAVED].fill(None);
                (emulator.registers[LINK_REGISTER], emulator.flags) = (None, None);
            }
            Some(Outcome::Return) => {
                outputs.extend(leaving(ValueSink::Return));
                break;
            }
            None => break,
        }
    }
    outputs
}
