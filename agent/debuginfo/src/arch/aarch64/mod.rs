//! aarch64.

pub mod branches;
pub(super) mod control_flow;
pub mod emulator;
mod exclusives;
pub(crate) mod frames;
pub(super) mod operations;

use whyhang_target::arch::aarch64::INSTRUCTION_BYTES;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64;

use self::branches::Branch;
use super::{BranchTarget, Flow, Instruction, InstructionSet};

/// `mrs x0, tpidr_el0`
pub const READ_THREAD_POINTER: u32 = 0xd53b_d040;

/// `flags` are N, Z, C and V, from the highest bit down. Conditions 14 and 15 always hold.
pub fn condition_holds(condition: u8, flags: u8) -> bool {
    let [n, z, c, v] = [8, 4, 2, 1].map(|bit| flags & bit != 0);
    let even = [z, c, n, v, c && !z, n == v, n == v && !z];
    (even.get(usize::from(condition / 2))).is_none_or(|&it| it == (condition & 1 == 0))
}

/// The instructions of `code`, which begins with one.
pub fn words(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> + Clone {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// None for what the decoder does not know, such as SVE's instructions.
pub fn decode(word: u32) -> Option<a64::Instruction> {
    let bytes = word.to_le_bytes();
    (a64::InstDecoder::default().decode(&mut U8Reader::new(&bytes))).ok()
}

pub(super) struct Aarch64;

impl InstructionSet for Aarch64 {
    fn decode(&self, code: &[u8], address: u64) -> Option<Instruction> {
        let flow = match Branch::of(words(code).next()?, address) {
            None => Flow::Next,
            Some(Branch::Jump(target)) => Flow::Jump(target),
            Some(Branch::Conditional(target)) => Flow::ConditionalJump(target),
            Some(Branch::Call(_) | Branch::IndirectCall(_)) => Flow::Call,
            Some(Branch::IndirectJump(_) | Branch::Return | Branch::Trap) => Flow::Other,
        };
        let next = address.checked_add(INSTRUCTION_BYTES)?;
        Some(Instruction { next, flow })
    }

    fn call_bytes(&self) -> usize {
        branches::REACH_BYTES
    }

    fn named_call(&self, code: &[u8], end: u64) -> Option<BranchTarget> {
        end.is_multiple_of(INSTRUCTION_BYTES).then_some(())?;
        match Branch::of(
            words(code).next_back()?,
            end.wrapping_sub(INSTRUCTION_BYTES),
        )? {
            Branch::Call(target) => Some(BranchTarget::Direct(target)),
            Branch::IndirectCall(register) => branches::loaded_target(code, end, register),
            _ => None,
        }
    }

    fn ends_in_indirect_call(&self, code: &[u8]) -> bool {
        let last = words(code).next_back().and_then(|word| Branch::of(word, 0));
        matches!(last, Some(Branch::IndirectCall(_)))
    }

    fn jumps(&self, code: &[u8], start: u64) -> Vec<(u64, BranchTarget)> {
        let jump = |(word, offset): (u32, usize)| {
            let (at, end) = (start.wrapping_add(offset as u64), offset + 4);
            let target = match Branch::of(word, at)? {
                Branch::Jump(target) | Branch::Conditional(target) => BranchTarget::Direct(target),
                Branch::IndirectJump(register) => {
                    branches::loaded_target(&code[..end], at.wrapping_add(4), register)?
                }
                _ => return None,
            };
            Some((at, target))
        };
        words(code).zip((0..).step_by(4)).filter_map(jump).collect()
    }

    fn stub_target(&self, code: &[u8], address: u64) -> Option<BranchTarget> {
        Some(branches::stub(code, address)?.target)
    }

    fn has_spin_hint(&self, code: &[u8], start: u64) -> bool {
        const YIELD_WFE_ISB: [u32; 3] = [0xd503_203f, 0xd503_205f, 0xd503_3fdf];
        let aligned = code.get((start.wrapping_neg() % INSTRUCTION_BYTES) as usize..);
        words(aligned.unwrap_or_default()).any(|word| YIELD_WFE_ISB.contains(&word))
    }

    fn relative_relocation(&self) -> u32 {
        object::elf::R_AARCH64_RELATIVE.0
    }
}
