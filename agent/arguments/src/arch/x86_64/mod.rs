//! x86-64 with the System V calling convention. Registers have their DWARF numbers.

mod instructions;
mod operands;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

pub use self::instructions::Lifter;
use crate::statements::Register;

pub const REGISTERS: usize = 16;
pub const TEMPORARIES: usize = 6;

const RAX: Register = Register(0);
const RDX: Register = Register(1);
pub const FRAME_POINTER: Register = Register(6);
pub const STACK_POINTER: Register = Register(7);
/// Where the statements of an indirect call or jump leave its target.
pub const TARGET: Register = Register(REGISTERS as u8);

/// rdi, rsi, rdx, rcx, r8 and r9. Each further argument has a word on the stack.
pub const ARGUMENT_REGISTERS: [Register; 6] = numbered([5, 4, 1, 2, 8, 9]);
pub const CALLER_SAVED: [Register; 9] = numbered([0, 1, 2, 4, 5, 8, 9, 10, 11]);
/// How far a call lowers the stack pointer.
pub const RETURN_ADDRESS_BYTES: i64 = 8;
/// The top of a frame holds no variable: only a saved register or the return address's copy.
pub const FRAME_RECORD_BYTES: i64 = 16;

const fn numbered<const N: usize>(numbers: [u8; N]) -> [Register; N] {
    let (mut registers, mut index) = ([Register(0); N], 0);
    while index < N {
        registers[index] = Register(numbers[index]);
        index += 1;
    }
    registers
}

pub fn dwarf_register(register: Register) -> gimli::Register {
    gimli::Register(register.0.into())
}

/// Whether `code` only fills the room before an aligned instruction.
pub fn is_padding(code: &[u8]) -> bool {
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    instructions.all(|it| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
}
