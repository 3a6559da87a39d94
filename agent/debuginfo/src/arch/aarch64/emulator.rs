//! Working out what a few instructions would do to integers, without running them.

use std::collections::HashMap;

use whyhang_target::memory::Memory;
use yaxpeax_arm::armv8::a64::{Instruction, Opcode, Operand, ShiftStyle, SizeCode};

use super::branches::Branch;
use super::{READ_THREAD_POINTER, condition_holds, decode};

pub const LINK_REGISTER: usize = 30;
pub const STACK_POINTER: usize = 31;

/// What is None is unknown.
pub struct Emulator<'a, M> {
    memory: &'a M,
    /// x0 to x30, and sp.
    pub registers: [Option<u64>; 32],
    pub thread_pointer: Option<u64>,
    /// N, Z, C and V.
    pub flags: Option<u8>,
    written: HashMap<u64, Option<u8>>,
}

/// Where an instruction leads.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Next,
    Jump(u64),
    /// A branch whose condition is unknown.
    Undecided,
    /// The link register is not set yet.
    Call(Option<u64>),
    Return,
}

impl<'a, M: Memory> Emulator<'a, M> {
    pub fn new(memory: &'a M) -> Self {
        Self {
            memory,
            registers: [None; 32],
            thread_pointer: None,
            flags: None,
            written: HashMap::new(),
        }
    }

    /// None if it cannot tell what the instruction at `address` changes, or where it leads.
    pub fn step(&mut self, word: u32, address: u64) -> Option<Outcome> {
        let register = |number: u32| *self.registers[..31].get(number as usize)?;
        Some(match Branch::of(word, address) {
            Some(Branch::Jump(target)) => Outcome::Jump(target),
            Some(Branch::IndirectJump(number)) => Outcome::Jump(register(number)?),
            Some(Branch::Call(target)) => Outcome::Call(Some(target)),
            Some(Branch::IndirectCall(number)) => Outcome::Call(register(number)),
            Some(Branch::Return) => Outcome::Return,
            Some(Branch::Trap) => return None,
            Some(Branch::Conditional(target)) => match self.is_taken(word) {
                Some(true) => Outcome::Jump(target),
                Some(false) => Outcome::Next,
                None => Outcome::Undecided,
            },
            // Hints sign and check the link register, to no effect when both are left out.
            None if word & 0xffff_f01f == 0xd503_201f => Outcome::Next,
            None if word & !31 == READ_THREAD_POINTER => {
                let to = Operand::Register(SizeCode::X, word as u16 & 31);
                self.write(to, self.thread_pointer);
                Outcome::Next
            }
            None => self
                .execute(&decode(word)?, address)
                .map(|()| Outcome::Next)?,
        })
    }

    fn is_taken(&self, word: u32) -> Option<bool> {
        let instruction = decode(word)?;
        let value = || self.read(instruction.operands[0]);
        let bit = word >> 26 & 32 | word >> 19 & 31;
        Some(match instruction.opcode {
            Opcode::Bcc(condition) => self.holds(condition)?,
            Opcode::CBZ => value()? == 0,
            Opcode::CBNZ => value()? != 0,
            Opcode::TBZ => value()? >> bit & 1 == 0,
            Opcode::TBNZ => value()? >> bit & 1 != 0,
            _ => return None,
        })
    }

    fn holds(&self, condition: u8) -> Option<bool> {
        Some(condition_holds(condition, self.flags?))
    }

    fn execute(&mut self, instruction: &Instruction, address: u64) -> Option<()> {
        use Opcode::*;
        let (operands @ [first, second, third, fourth], opcode) =
            (instruction.operands, instruction.opcode);
        let [a, b, c, d] = operands.map(|operand| self.read(operand));
        let (both, bits) = (b.zip(c), width(first));
        let holds = match fourth {
            Operand::ConditionCode(condition) => self.holds(condition),
            _ => None,
        };
        let choose = |other: Option<u64>| if holds? { b } else { other };
        let result = match (opcode, second) {
            (LDR | LDUR | LDAR | LDAPR, _) => return self.load(&[first], second, None),
            (LDRB | LDURB, _) => return self.load(&[first], second, Some(1)),
            (LDP, _) => return self.load(&[first, second], third, None),
            (STR | STUR, _) => return self.store(&[first], second, None),
            (STRB | STURB, _) => return self.store(&[first], second, Some(1)),
            (STP, _) => return self.store(&[first, second], third, None),
            (CCMP | CCMN, _) => {
                let sum = a.zip(b).map(|(a, b)| add(a, b, opcode == CCMP, bits));
                self.flags = holds.and_then(|it| if it { Some(sum?.1) } else { Some(c? as u8) });
                return Some(());
            }
            (ADD | ADDS | SUB | SUBS, _) => {
                let sum = both.map(|(b, c)| add(b, c, matches!(opcode, SUB | SUBS), bits));
                if matches!(opcode, ADDS | SUBS) {
                    self.flags = sum.map(|(_, flags)| flags);
                }
                sum.map(|(sum, _)| sum)
            }
            (ANDS, _) => {
                self.flags = both.map(|(b, c)| add(b & c, 0, false, bits).1);
                both.map(|(b, c)| b & c)
            }
            (AND, _) => both.map(|(b, c)| b & c),
            (ORR, _) => both.map(|(b, c)| b | c),
            (EOR, _) => both.map(|(b, c)| b ^ c),
            (MOVZ, _) => b,
            (MOVN, _) => b.map(|b| !b),
            (MOVK, Operand::ImmShift(_, shift)) => {
                a.zip(b).map(|(a, b)| a & !(0xffff << shift) | b)
            }
            (ADR, Operand::PCOffset(offset)) => Some(address.wrapping_add_signed(offset)),
            (ADRP, Operand::PCOffset(offset)) => {
                Some((address & !0xfff).wrapping_add_signed(offset))
            }
            (CSEL, _) => choose(c),
            (CSINC, _) => choose(c.map(|c| c.wrapping_add(1))),
            (CSINV, _) => choose(c.map(|c| !c)),
            (UBFM | SBFM, _) => both.zip(d).map(|((value, rotation), top)| {
                let field = extend(value, top as u32 + 1, opcode == SBFM).cast_signed();
                match top >= rotation {
                    true if opcode == SBFM => (field >> rotation).cast_unsigned(),
                    true => field.cast_unsigned() >> rotation,
                    false => field
                        .cast_unsigned()
                        .unbounded_shl(bits.wrapping_sub(rotation as u32)),
                }
            }),
            _ if operands.iter().any(is_in_memory) => return None,
            _ => {
                self.flags = None;
                None
            }
        };
        self.write(first, result);
        Some(())
    }

    fn read(&self, operand: Operand) -> Option<u64> {
        let value = match operand {
            Operand::Register(_, 31) => 0,
            Operand::Register(_, number) | Operand::RegisterOrSP(_, number) => {
                (*self.registers.get(usize::from(number))?)?
            }
            Operand::Immediate(value) => return Some(value.into()),
            Operand::Imm64(value) => return Some(value),
            Operand::Imm16(value) => return Some(value.into()),
            Operand::ImmShift(value, shift) => return Some(u64::from(value) << shift),
            Operand::RegShift(style, amount, size, number) => {
                return self.shifted(Operand::Register(size, number), style, amount);
            }
            _ => return None,
        };
        Some(extend(value, width(operand), false))
    }

    fn shifted(&self, register: Operand, style: ShiftStyle, amount: u8) -> Option<u64> {
        let (value, amount) = (self.read(register)?, u32::from(amount));
        Some(match style {
            ShiftStyle::LSL | ShiftStyle::UXTX | ShiftStyle::SXTX => value.wrapping_shl(amount),
            ShiftStyle::LSR => value.wrapping_shr(amount),
            ShiftStyle::ASR => {
                let signed = extend(value, width(register), true).cast_signed();
                signed.wrapping_shr(amount).cast_unsigned()
            }
            ShiftStyle::UXTW => extend(value, 32, false).wrapping_shl(amount),
            ShiftStyle::SXTW => extend(value, 32, true).wrapping_shl(amount),
            _ => return None,
        })
    }

    fn write(&mut self, operand: Operand, value: Option<u64>) {
        if let Operand::Register(_, number @ ..31) | Operand::RegisterOrSP(_, number @ ..32) =
            operand
        {
            self.registers[usize::from(number)] = value.map(|it| extend(it, width(operand), false));
        }
    }

    /// Also moves the base register on, where the operand says so.
    fn address(&mut self, operand: Operand) -> Option<u64> {
        let base = |number| Operand::RegisterOrSP(SizeCode::X, number);
        let plus =
            |number, offset: i32| Some(self.read(base(number))?.wrapping_add_signed(offset.into()));
        let (address, moved) = match operand {
            Operand::RegPreIndex(number, offset, moves) => (
                plus(number, offset),
                moves.then(|| (number, plus(number, offset))),
            ),
            Operand::RegPostIndex(number, offset) => {
                (plus(number, 0), Some((number, plus(number, offset))))
            }
            Operand::RegRegOffset(number, index, size, style, amount) => {
                let offset = self.shifted(Operand::Register(size, index), style, amount);
                (
                    plus(number, 0).zip(offset).map(|(a, b)| a.wrapping_add(b)),
                    None,
                )
            }
            _ => (None, None),
        };
        if let Some((number, value)) = moved {
            self.write(base(number), value);
        }
        address
    }

    fn load(&mut self, registers: &[Operand], from: Operand, size: Option<u64>) -> Option<()> {
        let mut address = self.address(from);
        for &register in registers {
            let size = size.unwrap_or(u64::from(width(register) / 8));
            let byte = |at: u64| match self.written.get(&at) {
                Some(&byte) => byte,
                None => self.memory.array(at).map(|[byte]| byte),
            };
            let mut bytes = (0..size)
                .rev()
                .map(|index| byte(address?.wrapping_add(index)));
            let value = bytes.try_fold(0, |value, byte| Some(value << 8 | u64::from(byte?)));
            self.write(register, value);
            address = address.map(|address| address.wrapping_add(size));
        }
        Some(())
    }

    /// A store through an unknown pointer is taken to leave alone what is read later.
    fn store(&mut self, registers: &[Operand], to: Operand, size: Option<u64>) -> Option<()> {
        let values = Vec::from_iter(registers.iter().map(|&it| (self.read(it), width(it) / 8)));
        let Some(mut address) = self.address(to) else {
            return Some(());
        };
        for (value, bytes) in values {
            for index in 0..size.unwrap_or(bytes.into()) {
                let byte = value.map(|value| value.unbounded_shr(8 * index as u32) as u8);
                self.written.insert(address, byte);
                address = address.wrapping_add(1);
            }
        }
        Some(())
    }
}

fn is_in_memory(operand: &Operand) -> bool {
    use Operand::{RegPostIndex, RegPostIndexReg, RegPreIndex, RegRegOffset};
    matches!(
        operand,
        RegPreIndex(..) | RegPostIndex(..) | RegPostIndexReg(..) | RegRegOffset(..)
    )
}

/// In bits.
fn width(register: Operand) -> u32 {
    use yaxpeax_arm::armv8::a64::SIMDSizeCode::{B, H, Q, S};
    match register {
        Operand::SIMDRegister(B, _) => 8,
        Operand::SIMDRegister(H, _) => 16,
        Operand::Register(SizeCode::W, _)
        | Operand::RegisterOrSP(SizeCode::W, _)
        | Operand::SIMDRegister(S, _) => 32,
        Operand::SIMDRegister(Q, _) => 128,
        _ => 64,
    }
}

/// The low `bits` of `value`, with zeros or its sign above them.
fn extend(value: u64, bits: u32, is_signed: bool) -> u64 {
    let unused = 64 - bits.clamp(1, 64);
    match is_signed {
        true => ((value << unused).cast_signed() >> unused).cast_unsigned(),
        false => value << unused >> unused,
    }
}

/// The sum or difference, and its flags.
fn add(a: u64, b: u64, subtracts: bool, bits: u32) -> (u64, u8) {
    let b = if subtracts { !b } else { b };
    let [unsigned, signed] = [false, true].map(|is_signed| {
        let wide = |value| match (extend(value, bits, is_signed), is_signed) {
            (value, true) => i128::from(value.cast_signed()),
            (value, false) => i128::from(value),
        };
        let sum = wide(a) + wide(b) + i128::from(subtracts);
        (wide(sum as u64), sum)
    });
    let flags = [
        signed.0 < 0,
        signed.0 == 0,
        unsigned.0 != unsigned.1,
        signed.0 != signed.1,
    ];
    (
        unsigned.0 as u64,
        flags
            .into_iter()
            .fold(0, |all, flag| all << 1 | u8::from(flag)),
    )
}

#[cfg(test)]
mod tests {
    use whyhang_target::memory::Copies;

    use super::*;

    fn x0_after(words: &[u32], x0: u64) -> Option<u64> {
        let mut memory = Copies::default();
        memory.insert(0x2008, 77u64.to_le_bytes().to_vec());
        let mut emulator = Emulator::new(&memory);
        (emulator.registers[0], emulator.registers[STACK_POINTER]) = (Some(x0), Some(0x9000));
        emulator.thread_pointer = Some(0x500);
        for &word in words {
            assert_eq!(emulator.step(word, 0x1ff0), Some(Outcome::Next), "{word:x}");
        }
        emulator.registers[0]
    }

    #[test]
    fn values_are_followed_through_flags_the_stack_and_memory() {
        // cmp w0, #0; mov w1, #120; csel w0, w0, w1, ge
        let choice = [0x7100_001f, 0x5280_0f01, 0x1a81_a000];
        assert_eq!(
            [3, u32::MAX.into()].map(|it| x0_after(&choice, it)),
            [Some(3), Some(120)]
        );
        // stp x29, x0, [sp, #-16]!; mov x0, #0; ldp x1, x0, [sp], #16; lsl x0, x0, #4
        assert_eq!(
            x0_after(&[0xa9bf_03fd, 0xd280_0000, 0xa8c1_03e1, 0xd37c_ec00], 2),
            Some(32)
        );
        // adrp x0, 0x2000; ldr x0, [x0, #8]; mrs x1, tpidr_el0; add x0, x1, x0
        assert_eq!(
            x0_after(&[0xb000_0000, 0xf940_0400, 0xd53b_d041, 0x8b00_0020], 0),
            Some(0x54d)
        );
        // mul x0, x0, x0
        assert_eq!(x0_after(&[0x9b00_7c00], 2), None);
    }
}
