//! x86-64 with the System V calling convention. Registers have their DWARF numbers.

mod instructions;
mod operands;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use whyhang_target::arch::Architecture;

pub use self::instructions::Lifter;
use super::{Convention, numbered};
use crate::statements::Register;

const RAX: Register = Register(0);
const RDX: Register = Register(1);
const FRAME_POINTER: Register = Register(6);
const STACK_POINTER: Register = Register(7);

pub const SYSTEM_V: Convention = Convention {
    architecture: Architecture::X86_64,
    registers: 16,
    stack_pointer: STACK_POINTER,
    frame_pointer: FRAME_POINTER,
    // rdi, rsi, rdx, rcx, r8 and r9.
    argument_registers: &numbered([5, 4, 1, 2, 8, 9]),
    // Those, rax, r10 and r11.
    caller_saved: 0b1111_0011_0111,
    return_address_bytes: 8,
    has_movable_frame_record: false,
    dwarf_register: |register| gimli::Register(register.0.into()),
    is_padding,
};

fn is_padding(code: &[u8]) -> bool {
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    instructions.all(|it| matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
}
