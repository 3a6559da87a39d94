//! Where x86-64 instructions lead.

mod compares;
mod jump_tables;

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use whyhang_debuginfo::elf::Elf;

pub use self::compares::compared;
use super::{Callee, Flow, LOOK_BACK};

pub fn decode(elf: &Elf, ranges: &[Range<u64>]) -> Vec<(Range<u64>, Flow)> {
    let in_range = |range: &Range<u64>| {
        let length = range.end.saturating_sub(range.start) as usize;
        let code = elf.bytes_at(range.start).get(..length).unwrap_or_default();
        Decoder::with_ip(64, code, range.start, DecoderOptions::NONE)
    };
    let all = Vec::from_iter(ranges.iter().flat_map(in_range));
    let mut tables = jump_tables::read(elf, &all, ranges);
    let flow = |(index, own): (usize, &Instruction)| {
        let before = &all[index.saturating_sub(LOOK_BACK)..index];
        let flow = match own.flow_control() {
            FlowControl::Call if own.is_call_near() => Flow::Call(callee(own)),
            FlowControl::IndirectCall => Flow::Call(callee(own)),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => {
                match tables.remove(&index) {
                    Some(targets) => branch(targets, own, before),
                    None => Flow::Jump(callee(own)),
                }
            }
            FlowControl::ConditionalBranch => {
                branch(vec![own.near_branch_target(), own.next_ip()], own, before)
            }
            FlowControl::Return => Flow::Return,
            FlowControl::Exception | FlowControl::Interrupt => Flow::Trap,
            _ => Flow::Next,
        };
        (own.ip()..own.next_ip(), flow)
    };
    all.iter().enumerate().map(flow).collect()
}

pub fn stub_slot(elf: &Elf, address: u64) -> Option<u64> {
    let decoder = Decoder::with_ip(64, elf.bytes_at(address), address, DecoderOptions::NONE);
    let jump = (decoder.into_iter().take(2)).find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
    (jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand())
        .then(|| jump.ip_rel_memory_address())
}

fn callee(instruction: &Instruction) -> Callee {
    match instruction.op0_kind() {
        OpKind::NearBranch64 => Callee::Direct(instruction.near_branch_target()),
        OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
            Callee::Slot(instruction.ip_rel_memory_address())
        }
        _ => Callee::Unknown,
    }
}

fn branch(targets: Vec<u64>, jump: &Instruction, before: &[Instruction]) -> Flow {
    let compare = before.iter().rfind(|it| it.rflags_modified() != 0);
    let counts_to_constant = compare.is_some_and(|compare| {
        let is_its_step = |it: &Instruction| is_step(it) && has_same_destination(it, compare);
        let has_constant = immediate(compare).is_some();
        (is_step(compare) || has_constant) && before.iter().any(is_its_step)
    });
    Flow::Branch {
        targets,
        compare: compare.unwrap_or(jump).ip(),
        counts_to_constant,
    }
}

fn immediate(instruction: &Instruction) -> Option<u64> {
    (instruction.op_count() == 2).then(|| instruction.try_immediate(1).ok())?
}

fn is_step(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Inc | Mnemonic::Dec => true,
        Mnemonic::Add | Mnemonic::Sub => immediate(instruction).is_some(),
        _ => false,
    }
}

fn has_same_destination(one: &Instruction, other: &Instruction) -> bool {
    let destination = |it: &Instruction| match it.op0_kind() {
        OpKind::Memory => (it.memory_base(), Some(it.memory_displacement64())),
        _ => (it.op0_register().full_register(), None),
    };
    destination(one) == destination(other)
}
