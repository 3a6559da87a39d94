//! All that depends on the processor. Each binary says which one its code is for.

mod aarch64;
mod x86_64;

use std::ops::Range;

use whyhang_debuginfo::elf::Elf;
use whyhang_target::arch::Architecture;

use crate::statements::{Register, Statement};

/// A processor's registers, and how its functions use them.
pub struct Convention {
    pub architecture: Architecture,
    /// They are numbered from 0 on.
    pub registers: u8,
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    /// Each further argument has a word on the stack.
    pub argument_registers: &'static [Register],
    /// A bit for each register.
    caller_saved: u64,
    /// How far a call lowers the stack pointer.
    pub return_address_bytes: i64,
    /// The frame pointer may lie anywhere in the frame, and not only above all variables.
    pub has_movable_frame_record: bool,
    pub dwarf_register: fn(Register) -> gimli::Register,
    /// Whether the code only fills the room before an aligned instruction.
    pub is_padding: fn(&[u8]) -> bool,
}

impl PartialEq for Convention {
    fn eq(&self, other: &Self) -> bool {
        self.architecture == other.architecture
    }
}

impl Convention {
    pub fn of(elf: &Elf) -> &'static Self {
        match elf.architecture() {
            Architecture::X86_64 => &x86_64::SYSTEM_V,
            Architecture::Aarch64 => &aarch64::AAPCS64,
        }
    }

    pub fn is_caller_saved(&self, register: Register) -> bool {
        self.caller_saved >> register.0 & 1 != 0
    }
}

const fn numbered<const N: usize>(numbers: [u8; N]) -> [Register; N] {
    let (mut registers, mut index) = ([Register(0); N], 0);
    while index < N {
        registers[index] = Register(numbers[index]);
        index += 1;
    }
    registers
}

#[derive(Default)]
pub struct Lifter(Option<x86_64::Lifter>);

impl Lifter {
    /// Appends the statements of a basic block, or of the start of one. Of a call, the last is
    /// [`Statement::Call`].
    pub fn lift(&mut self, elf: &Elf, code: &Range<u64>, statements: &mut Vec<Statement>) {
        match elf.architecture() {
            Architecture::X86_64 => {
                (self.0.get_or_insert_default()).lift(bytes_of(elf, code), code.start, statements);
            }
            Architecture::Aarch64 => aarch64::lift(elf, code, statements),
        }
    }
}

pub fn bytes_of<'a>(elf: &'a Elf, code: &Range<u64>) -> &'a [u8] {
    let length = code.end.saturating_sub(code.start) as usize;
    elf.bytes_at(code.start).get(..length).unwrap_or_default()
}
