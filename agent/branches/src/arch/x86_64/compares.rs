//! Where the operands of a compare come from.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use whyhang_debuginfo::elf::Elf;
use whyhang_eval::Storage;

/// In the order of their DWARF numbers. The vector registers follow the return address.
#[rustfmt::skip]
const GENERAL: [Register; 16] = [
    Register::RAX, Register::RDX, Register::RCX, Register::RBX,
    Register::RSI, Register::RDI, Register::RBP, Register::RSP,
    Register::R8, Register::R9, Register::R10, Register::R11,
    Register::R12, Register::R13, Register::R14, Register::R15,
];
const FIRST_VECTOR: usize = 17;

pub fn compared(elf: &Elf, start: u64, compare: u64) -> Vec<(u64, Storage)> {
    let start = start.min(compare);
    let decoder = Decoder::with_ip(64, elf.bytes_at(start), start, DecoderOptions::NONE);
    let block = Vec::from_iter(decoder.into_iter().take_while(|it| it.ip() <= compare));
    let Some((compare, before)) = block.split_last() else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for operand in 0..compare.op_count() {
        found.extend(storage(compare, operand));
        let register = compare.op_register(operand).full_register();
        let sets_it = |it: &&Instruction| it.op0_register().full_register() == register;
        let load = before.iter().rfind(sets_it).filter(|it| is_load(it));
        found.extend(load.and_then(|load| storage(load, 1).filter(|_| register != Register::None)));
    }
    found
}

fn is_load(instruction: &Instruction) -> bool {
    use Mnemonic::{Mov, Movsd, Movss, Movsx, Movsxd, Movzx, Vmovsd, Vmovss};
    [Mov, Movsd, Movss, Movsx, Movsxd, Movzx, Vmovsd, Vmovss].contains(&instruction.mnemonic())
}

fn storage(instruction: &Instruction, operand: u32) -> Option<(u64, Storage)> {
    let is_simple = instruction.memory_index() == Register::None;
    let storage = match (instruction.op_kind(operand), instruction.memory_base()) {
        (OpKind::Register, _) => {
            let register = instruction.op_register(operand);
            let number = match register.is_xmm() && register.number() < 16 {
                true => FIRST_VECTOR + register.number(),
                false => GENERAL
                    .iter()
                    .position(|&it| it == register.full_register())?,
            };
            Storage::Register(number as u16)
        }
        (OpKind::Memory, Register::RIP | Register::None) if is_simple => {
            Storage::Static(instruction.memory_displacement64())
        }
        (OpKind::Memory, Register::RBP) if is_simple => {
            let offset = instruction.memory_displacement64() as i64;
            // The frame pointer lies two words below the canonical frame address.
            (offset < 0).then_some(Storage::Frame {
                base: gimli::X86_64::RBP.0,
                from_base: offset,
                from_cfa: Some(offset - 16),
            })?
        }
        _ => return None,
    };
    Some((instruction.ip(), storage))
}
