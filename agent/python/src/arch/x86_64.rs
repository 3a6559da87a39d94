//! Evaluating the few instructions that follow a call, to find out where its result leads.

use std::collections::HashMap;

use gimli::X86_64;
use iced_x86::{ConditionCode, Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind::Frame;
use whyhang_target::memory::Memory;

use super::{MAX_INSTRUCTIONS, ValueSink};

const PRESERVED_BY_CALLS: [(Register, gimli::Register); 7] = [
    (Register::RBX, X86_64::RBX),
    (Register::RBP, X86_64::RBP),
    (Register::RSP, X86_64::RSP),
    (Register::R12, X86_64::R12),
    (Register::R13, X86_64::R13),
    (Register::R14, X86_64::R14),
    (Register::R15, X86_64::R15),
];

pub fn values_after_return(
    frame: &Frame,
    result: i32,
    space: &AddressSpace,
    memory: &impl Memory,
) -> Vec<(ValueSink, u64)> {
    let preserved =
        PRESERVED_BY_CALLS.map(|(register, number)| Some((register, frame.registers.get(number)?)));
    let result = (Register::RAX, u64::from(result as u32));
    let emulator = Emulator {
        memory,
        registers: preserved.into_iter().flatten().chain([result]).collect(),
        written: HashMap::new(),
        compared: None,
    };
    emulator.run(frame.registers.pc(), space)
}

/// What is not in it is unknown.
struct Emulator<'a, M> {
    memory: &'a M,
    registers: HashMap<Register, u64>,
    written: HashMap<u64, Option<u64>>,
    /// The signed number that the flags describe.
    compared: Option<i64>,
}

impl<M: Memory> Emulator<'_, M> {
    /// The known first arguments of the calls on the way, and the known result.
    fn run(mut self, mut at: u64, space: &AddressSpace) -> Vec<(ValueSink, u64)> {
        let mut outputs = Vec::new();
        for _ in 0..MAX_INSTRUCTIONS {
            let Some(place) = space.place(at) else { break };
            let next = Decoder::with_ip(64, place.code(), at, 0).decode();
            at = next.next_ip();
            let (target, known) = (next.near_branch_target(), |r| {
                self.registers.get(&r).copied()
            });
            match next.flow_control() {
                FlowControl::Next => self.evaluate(&next),
                FlowControl::UnconditionalBranch => at = target,
                // One that depends on the unknown is the stack protector's, and is not taken.
                FlowControl::ConditionalBranch if self.holds(&next) == Some(true) => at = target,
                FlowControl::ConditionalBranch => {}
                FlowControl::Call | FlowControl::IndirectCall => {
                    let sink = ValueSink::Call(target | next.memory_displacement64());
                    outputs.extend(known(Register::RDI).map(|argument| (sink, argument)));
                    (self.registers)
                        .retain(|register, _| PRESERVED_BY_CALLS.iter().any(|k| k.0 == *register));
                    self.compared = None;
                }
                FlowControl::Return => {
                    outputs.extend(known(Register::RAX).map(|result| (ValueSink::Return, result)));
                    break;
                }
                _ => break,
            }
        }
        outputs
    }

    fn holds(&self, instruction: &Instruction) -> Option<bool> {
        let number = self.compared?;
        Some(match instruction.condition_code() {
            ConditionCode::e => number == 0,
            ConditionCode::ne => number != 0,
            ConditionCode::s | ConditionCode::l => number < 0,
            ConditionCode::ns | ConditionCode::ge => number >= 0,
            ConditionCode::le => number <= 0,
            ConditionCode::g => number > 0,
            _ => return None,
        })
    }

    fn evaluate(&mut self, instruction: &Instruction) {
        if instruction.op_count() == 0 || instruction.mnemonic() == Mnemonic::Nop {
            return;
        }
        let [first, second] = [0, 1].map(|operand| self.read(instruction, operand));
        let both = first.zip(second);
        let is_same = instruction.op1_kind() == OpKind::Register
            && instruction.op0_register() == instruction.op1_register();
        let (result, sets_flags) = match instruction.mnemonic() {
            Mnemonic::Mov => (second, false),
            _ if instruction.condition_code() != ConditionCode::None => {
                let holds = self.holds(instruction);
                let chosen = holds.and_then(|holds| if holds { second } else { first });
                (chosen.filter(|_| instruction.op_count() == 2), false)
            }
            Mnemonic::Xor if is_same => (Some(0), true),
            Mnemonic::Test | Mnemonic::And => (both.map(|(a, b)| a & b), true),
            Mnemonic::Cmp | Mnemonic::Sub => (both.map(|(a, b)| a.wrapping_sub(b)), true),
            Mnemonic::Add => (both.map(|(a, b)| a.wrapping_add(b)), true),
            Mnemonic::Inc => (first.map(|a| a.wrapping_add(1)), true),
            Mnemonic::Push | Mnemonic::Pop => {
                self.registers.remove(&Register::RSP);
                (None, false)
            }
            _ => (None, instruction.rflags_modified() != 0),
        };
        let width = width(instruction, 0);
        let result = result.and_then(|value| truncate(value, width));
        if sets_flags {
            self.compared = result.map(|value| match width {
                4 => (value as i32).into(),
                _ => value as i64,
            });
        }
        if matches!(instruction.mnemonic(), Mnemonic::Test | Mnemonic::Cmp) {
            return;
        }
        if instruction.op0_kind() == OpKind::Register {
            let register = instruction.op0_register().full_register();
            self.registers.remove(&register);
            (self.registers).extend(result.map(|value| (register, value)));
        } else if let Some(address) = self.address(instruction, 0) {
            self.written.insert(address, result);
        }
    }

    fn read(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        let value = match instruction.try_op_kind(operand).ok()? {
            OpKind::Register => self.register(instruction.op_register(operand))?,
            OpKind::Memory => {
                let address = self.address(instruction, operand)?;
                let written = self.written.get(&address).copied();
                written.unwrap_or_else(|| self.memory.word(address))?
            }
            _ => return instruction.try_immediate(operand).ok(),
        };
        truncate(value, width(instruction, operand))
    }

    fn register(&self, register: Register) -> Option<u64> {
        self.registers.get(&register.full_register()).copied()
    }

    fn address(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        (instruction.op_kind(operand) == OpKind::Memory).then_some(())?;
        instruction.try_virtual_address(operand, 0, |register, _, _| match register {
            Register::DS | Register::SS => Some(0),
            _ => self.register(register),
        })
    }
}

fn width(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        _ => instruction.memory_size().size(),
    }
}

fn truncate(value: u64, width: usize) -> Option<u64> {
    match width {
        4 => Some(value & u64::from(u32::MAX)),
        8 => Some(value),
        _ => None,
    }
}
