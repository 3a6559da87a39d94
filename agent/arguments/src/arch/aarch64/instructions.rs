//! From aarch64 instructions to statements. Those that compilers use for integers are followed
//! exactly. Of any other, whatever it may write becomes unknown.

use whyhang_branches::machine_code::aarch64::{Access, Writes};
use whyhang_debuginfo::arch::aarch64::branches::Branch;
use whyhang_debuginfo::arch::aarch64::{READ_THREAD_POINTER, decode};
use yaxpeax_arm::armv8::a64::{Instruction, Opcode, Operand as Named, SizeCode};

use super::flags::Flags;
use super::operands::{Output, bits, lane_bits, plain, vector, whole};
use super::{FIRST_VECTOR, STACK_POINTER, fragments, memory};
use crate::statements::Operand::{self, Constant, Unknown};
use crate::statements::{FIRST, GUARD, Operator, Register, SECOND, Statement, TARGET, THIRD};

struct Lifter<'a> {
    output: Output<'a>,
    /// The block has a `csel` or a relative of it.
    needs_flags: bool,
    flags: Option<Flags>,
}

/// `block` has each instruction with its address, and `code_at` gives the code of a callee.
pub fn lift<'a>(
    block: &[(u64, u32)],
    code_at: impl Fn(u64) -> &'a [u8],
    statements: &mut Vec<Statement>,
) {
    let mut lifter = Lifter {
        output: Output(statements),
        needs_flags: (block.iter()).any(|(_, word)| word & 0x1fe0_0000 == 0x1a80_0000),
        flags: None,
    };
    for &(address, word) in block {
        match Branch::of(word, address) {
            Some(Branch::Call(target)) => lifter.call(code_at(target)),
            Some(Branch::IndirectCall(register)) => {
                lifter.note_target(register);
                lifter.output.0.push(Statement::Call);
            }
            Some(Branch::IndirectJump(register)) => lifter.note_target(register),
            Some(_) => {}
            None if word & !31 == READ_THREAD_POINTER => {
                let to = Named::Register(SizeCode::X, word as u16 & 31);
                lifter.output.write(to, Operand::ThreadPointer);
            }
            None => (decode(word).and_then(|it| lifter.follow(&it, address)))
                .unwrap_or_else(|| lifter.clobber(word)),
        }
    }
}

impl Lifter<'_> {
    fn note_target(&mut self, register: u32) {
        let target = plain(Named::Register(SizeCode::X, register as u16));
        (self.output.0).push(Statement::Copy(TARGET, target.unwrap_or(Unknown)));
    }

    /// A fragment may end in a jump to MPI, so its effects come before the call.
    fn call(&mut self, callee: &[u8]) {
        let effects = fragments::effects(callee);
        if effects.reaches_frame {
            self.output
                .0
                .extend([Statement::ExposeFrame, Statement::StoreAnywhere]);
        }
        self.forget(effects.registers);
        self.output.0.push(Statement::Call);
    }

    /// `registers` has a bit for each.
    fn forget(&mut self, mut registers: u64) {
        while registers != 0 {
            let register = Register(registers.trailing_zeros() as u8);
            self.output.0.push(Statement::Copy(register, Unknown));
            registers &= registers - 1;
        }
    }

    fn clobber(&mut self, word: u32) {
        let writes = Writes::of(word);
        if may_copy_stack_pointer(word) {
            self.output.0.push(Statement::ExposeFrame);
        }
        if let Some(stored) = writes.memory {
            memory::clobber(&mut self.output, stored);
        }
        self.forget(u64::from(writes.vectors) << FIRST_VECTOR | u64::from(writes.general));
        self.flags = self.flags.filter(|_| !writes.flags);
    }

    /// None for an instruction that is not followed. It may have changed temporary registers.
    fn follow(&mut self, instruction: &Instruction, address: u64) -> Option<()> {
        use {Opcode::*, Operator as O};
        let (opcode, [to, second, third, fourth]) = (instruction.opcode, instruction.operands);
        let output = &mut self.output;
        if let Some(access) = Access::of(instruction) {
            return memory::access(output, &access, address);
        }
        if !matches!(to, Named::Register(..) | Named::RegisterOrSP(..)) || opcode == FMOV {
            return copy_of_vector(output, instruction);
        }
        match (opcode, second) {
            (ADD | SUB | AND | ORR | EOR | BIC | ORN | EON | ADDS | SUBS | ANDS | BICS, _) => {
                self.binary(instruction)?;
            }
            (CCMP | CCMN, _) => self.conditional_compare(instruction)?,
            (CSEL | CSINC | CSINV | CSNEG, _) => self.choice(instruction)?,
            (MOVZ, _) => output.write(to, plain(second)?),
            (MOVN, _) => output.write_result(to, O::Xor, plain(second)?, Constant(u64::MAX)),
            (MOVK, Named::ImmShift(_, shift)) => {
                let kept = Constant(!0xffff_u64.checked_shl(shift.into())?);
                let rest = output.compute(FIRST, O::And, plain(to)?, kept);
                output.write_result(to, O::Or, rest, plain(second)?);
            }
            (ADR | ADRP, Named::PCOffset(offset)) => {
                let start = address & if opcode == ADRP { !0xfff } else { !0 };
                output.write(to, Operand::Address(start.wrapping_add_signed(offset)));
            }
            (UBFM | SBFM | BFM, _) => move_field(output, instruction)?,
            (LSLV | LSRV | ASRV, _) => {
                let (shift, kept) = match opcode {
                    LSLV => (O::ShiftLeft, 64),
                    LSRV => (O::ShiftRight, bits(to)),
                    _ => (O::SignedShiftRight, bits(to)),
                };
                let value = output.extended(FIRST, plain(second)?, kept, opcode == ASRV);
                let mask = Constant(u64::from(bits(to) - 1));
                let count = output.compute(SECOND, O::And, plain(third)?, mask);
                output.write_result(to, shift, value, count);
            }
            (UDIV | SDIV, _) => {
                let left = output.extended(FIRST, plain(second)?, bits(to), opcode == SDIV);
                let right = output.extended(SECOND, plain(third)?, bits(to), opcode == SDIV);
                let divide = if opcode == SDIV {
                    O::SignedDivide
                } else {
                    O::Divide
                };
                output.write_result(to, divide, left, right);
            }
            (MADD | MSUB | SMADDL | SMSUBL | UMADDL | UMSUBL, _) => {
                let kept = if matches!(opcode, MADD | MSUB) {
                    64
                } else {
                    32
                };
                let is_signed = matches!(opcode, SMADDL | SMSUBL);
                let left = output.extended(FIRST, plain(second)?, kept, is_signed);
                let right = output.extended(SECOND, plain(third)?, kept, is_signed);
                let product = output.compute(FIRST, O::Multiply, left, right);
                let adds = matches!(opcode, MADD | SMADDL | UMADDL);
                let operator = if adds { O::Add } else { O::Subtract };
                output.write_result(to, operator, plain(fourth)?, product);
            }
            (UMOV | SMOV, Named::SIMDRegisterElementsLane(_, number, size, lane)) => {
                let start = lane_bits(size).checked_mul(lane).filter(|&it| it < 64)?;
                let whole = Operand::Register(vector(number));
                let low = output.shifted(FIRST, O::ShiftRight, whole, start);
                let value = output.extended(FIRST, low, lane_bits(size), opcode == SMOV);
                output.write(to, value);
            }
            _ => return None,
        }
        Some(())
    }

    fn binary(&mut self, instruction: &Instruction) -> Option<()> {
        use {Opcode::*, Operator as O};
        let (opcode, [to, second, third, _]) = (instruction.opcode, instruction.operands);
        let (output, bits) = (&mut self.output, bits(to));
        let (left, mut right) = (plain(second)?, output.read(third, bits, SECOND)?);
        if matches!(opcode, BIC | BICS | ORN | EON) {
            right = output.compute(SECOND, O::Xor, right, Constant(u64::MAX));
        }
        if matches!(opcode, ADDS | SUBS | ANDS | BICS) {
            self.flags = self.needs_flags.then(|| match opcode {
                SUBS => Flags::of_subtraction(output, [left, right], bits),
                ADDS => Flags::of_addition(output, [left, right], bits, THIRD),
                _ => {
                    let result = output.compute(THIRD, O::And, left, right);
                    Flags::of_logic(output, result, bits)
                }
            });
        }
        match (opcode, left) {
            _ if whole(to).is_none() => {}
            (ORR | ORN, Constant(0)) => output.write(to, right),
            (ADD | ADDS, _) => output.write_result(to, O::Add, left, right),
            (SUB | SUBS, _) => output.write_result(to, O::Subtract, left, right),
            (ORR | ORN, _) => output.write_result(to, O::Or, left, right),
            (EOR | EON, _) => output.write_result(to, O::Xor, left, right),
            _ => output.write_result(to, O::And, left, right),
        }
        Some(())
    }

    fn conditional_compare(&mut self, instruction: &Instruction) -> Option<()> {
        let [
            left,
            right,
            Named::Immediate(otherwise),
            Named::ConditionCode(condition),
        ] = instruction.operands
        else {
            return None;
        };
        let (output, operands) = (&mut self.output, [plain(left)?, plain(right)?]);
        self.flags?.test(output, condition, [THIRD, SECOND])?;
        (output.0).push(Statement::Copy(GUARD, Operand::Register(THIRD)));
        let compared = match instruction.opcode {
            Opcode::CCMP => Flags::of_subtraction(output, operands, bits(left)),
            _ => Flags::of_addition(output, operands, bits(left), THIRD),
        };
        self.flags = Some(Flags {
            otherwise: Some(otherwise as u8),
            ..compared
        });
        Some(())
    }

    fn choice(&mut self, instruction: &Instruction) -> Option<()> {
        let [to, if_true, if_false, Named::ConditionCode(condition)] = instruction.operands else {
            return None;
        };
        let (operator, constant) = match instruction.opcode {
            Opcode::CSEL => (Operator::Add, 0),
            Opcode::CSINC => (Operator::Add, 1),
            Opcode::CSINV => (Operator::Xor, u64::MAX),
            _ => (Operator::Multiply, u64::MAX),
        };
        let output = &mut self.output;
        self.flags?.test(output, condition, [THIRD, SECOND])?;
        let chosen = output.compute(FIRST, operator, plain(if_false)?, Constant(constant));
        output.0.push(Statement::CopyIf {
            to: FIRST,
            from: plain(if_true)?,
            condition: THIRD,
        });
        output.write(to, chosen);
        Some(())
    }
}

/// Shifts and extensions are such moves too.
fn move_field(output: &mut Output, instruction: &Instruction) -> Option<()> {
    let [
        to,
        from,
        Named::Immediate(rotation @ ..64),
        Named::Immediate(top @ ..64),
    ] = instruction.operands
    else {
        return None;
    };
    let (rotation, top, is_signed) = (
        rotation as u8,
        top as u8,
        instruction.opcode == Opcode::SBFM,
    );
    let low = output.field(FIRST, plain(from)?, top + 1, is_signed);
    let (shift, count) = match (top >= rotation, is_signed) {
        (true, true) => (Operator::SignedShiftRight, rotation),
        (true, false) => (Operator::ShiftRight, rotation),
        (false, _) => (Operator::ShiftLeft, bits(to).checked_sub(rotation)?),
    };
    let field = output.shifted(FIRST, shift, low, count);
    if instruction.opcode == Opcode::BFM {
        let mask = shift.apply(u64::MAX >> (63 - top), count.into())?;
        let rest = output.compute(SECOND, Operator::And, plain(to)?, Constant(!mask));
        output.write_result(to, Operator::Or, rest, field);
    } else {
        output.write(to, field);
    }
    Some(())
}

/// `fmov` between any registers, and `mov` of a whole vector.
fn copy_of_vector(output: &mut Output, instruction: &Instruction) -> Option<()> {
    use Named::SIMDRegisterElements as Vector;
    match (instruction.opcode, instruction.operands) {
        (Opcode::FMOV, [to, from, ..]) => {
            whole(to)?;
            let value = output.extended(FIRST, plain(from)?, bits(from), false);
            output.write(to, value);
        }
        (Opcode::ORR, [Vector(_, to, _), from @ Vector(_, number, _), other, _])
            if from == other =>
        {
            let from = Operand::Register(vector(number));
            output.0.push(Statement::Copy(vector(to), from));
        }
        _ => return None,
    }
    Some(())
}

/// Whether an instruction that is not followed can make a pointer into the frame from the stack
/// pointer or the frame pointer.
fn may_copy_stack_pointer(word: u32) -> bool {
    let is = |mask, pattern| word & mask == pattern;
    // SVE's `addvl` and `addpl`.
    if is(0xffa0_f000, 0x0420_5000) {
        return matches!(word >> 16 & 31, 29 | 31);
    }
    // SVE's `dup` and `cpy`, and the sums of memory tagging and of checked pointers.
    let reads_pointer = is(0xff3f_fc00, 0x0520_3800)
        || is(0xff3f_e000, 0x0528_a000)
        || is(0xbfc0_0000, 0x9180_0000)
        || is(0xffe0_fc00, 0x9ac0_1000)
        || is(0xbfe0_e000, 0x9a00_2000);
    reads_pointer && word >> 5 & 31 == u32::from(STACK_POINTER.0)
}
