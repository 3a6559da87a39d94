//! x86-64.

mod branches;
pub mod control_flow;
mod frames;
pub mod operations;

use self::branches::{STUB_BYTES, stub_slot};
use super::{BranchTarget, Instruction, InstructionSet};

/// The landing pad that begins functions and stubs built with `-fcf-protection`.
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

pub(super) struct X86_64;

impl InstructionSet for X86_64 {
    fn decode(&self, code: &[u8], address: u64) -> Option<Instruction> {
        branches::decode(code, address)
    }

    fn call_bytes(&self) -> usize {
        branches::MAX_CALL_BYTES
    }

    fn named_call(&self, code: &[u8], end: u64) -> Option<BranchTarget> {
        branches::named_call(code.last_chunk()?, end)
    }

    fn ends_in_indirect_call(&self, code: &[u8]) -> bool {
        (code.last_chunk()).is_some_and(branches::ends_in_indirect_call)
    }

    fn jumps(&self, code: &[u8], start: u64) -> Vec<(u64, BranchTarget)> {
        branches::jumps(code, start).collect()
    }

    fn stub_target(&self, code: &[u8], address: u64) -> Option<BranchTarget> {
        stub_slot(code.first_chunk()?, address).map(BranchTarget::Slot)
    }

    fn has_spin_hint(&self, code: &[u8], _: u64) -> bool {
        const PAUSE: [u8; 2] = [0xf3, 0x90];
        code.windows(2).any(|pair| pair == PAUSE)
    }

    fn fixed_frame_size(&self, code: &[u8]) -> Option<u64> {
        frames::fixed_frame_size(code)
    }

    fn relative_relocation(&self) -> u32 {
        object::elf::R_X86_64_RELATIVE.0
    }
}
