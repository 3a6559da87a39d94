//! aarch64 with its standard calling convention. The registers are x0 to x30, the stack pointer, and
//! the low halves of the vectors, in which compilers park integers.

mod flags;
mod fragments;
mod instructions;
mod memory;
mod operands;
#[cfg(test)]
mod tests;

use std::ops::Range;

use gimli::AArch64;
use whyhang_branches::machine_code::aarch64::instructions;
use whyhang_debuginfo::arch::aarch64::words;
use whyhang_debuginfo::elf::Elf;
use whyhang_target::arch::Architecture;

use super::{Convention, numbered};
use crate::statements::{Register, Statement};

const FRAME_POINTER: Register = Register(29);
const STACK_POINTER: Register = Register(31);
const FIRST_VECTOR: u8 = 32;

pub const AAPCS64: Convention = Convention {
    architecture: Architecture::Aarch64,
    registers: 64,
    stack_pointer: STACK_POINTER,
    frame_pointer: FRAME_POINTER,
    argument_registers: &numbered([0, 1, 2, 3, 4, 5, 6, 7]),
    // All but x19 to x29, the stack pointer, and v8 to v15.
    caller_saved: !(0x7ff << 19 | 1 << STACK_POINTER.0 | 0xff << (FIRST_VECTOR + 8)),
    return_address_bytes: 0,
    has_movable_frame_record: true,
    dwarf_register: |register| match register.0.checked_sub(FIRST_VECTOR) {
        Some(vector) => gimli::Register(AArch64::V0.0 + u16::from(vector)),
        None => gimli::Register(register.0.into()),
    },
    is_padding: |code| words(code).all(|word| word == NOP),
};

const NOP: u32 = 0xd503_201f;

pub fn lift(elf: &Elf, code: &Range<u64>, statements: &mut Vec<Statement>) {
    let block = Vec::from_iter(instructions(elf, code.clone()));
    instructions::lift(&block, |address| elf.bytes_at(address), statements);
}
