//! From x86-64 instructions to statements. Those that compilers use for integers are followed
//! exactly. Of any other, whatever it may write becomes unknown.

use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind,
};

use super::operands::{Operands, whole};
use super::{FRAME_POINTER, RAX, RDX, STACK_POINTER};
use crate::statements::Operand::{self, Constant, Unknown};
use crate::statements::{COMPARED, FIRST, Operator, Register, SECOND, Statement, TARGET, THIRD};

pub struct Lifter {
    info: InstructionInfoFactory,
    block: Vec<Instruction>,
}

/// What the flags say of [`COMPARED`].
#[derive(Clone, Copy, PartialEq)]
enum Flags {
    Unknown,
    Compared,
    ComparedWithZero,
}

impl Default for Lifter {
    fn default() -> Self {
        Self {
            info: InstructionInfoFactory::new(),
            block: Vec::new(),
        }
    }
}

impl Lifter {
    /// Appends the statements of a basic block, or of the start of one, which lies at `address`.
    pub fn lift(&mut self, code: &[u8], address: u64, statements: &mut Vec<Statement>) {
        self.block.clear();
        (self.block).extend(Decoder::with_ip(64, code, address, DecoderOptions::NONE));
        let has_condition = |it: &Instruction| {
            it.condition_code() != ConditionCode::None && it.flow_control() == FlowControl::Next
        };
        let (needs_flags, mut flags) = (self.block.iter().any(has_condition), Flags::Unknown);
        for instruction in &self.block {
            let mut it = Operands {
                instruction,
                statements,
            };
            if matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test) {
                if needs_flags {
                    flags = compare(&mut it);
                }
                continue;
            }
            if instruction.flow_control() != FlowControl::Next {
                transfer_control(&mut it, &mut self.info);
            } else if has_condition(instruction) && flags != Flags::Unknown {
                conditional(&mut it, flags).unwrap_or_else(|| clobber(&mut it, &mut self.info));
            } else if !it.are_integers() || integer(&mut it).is_none() {
                clobber(&mut it, &mut self.info);
            }
            if instruction.rflags_modified() != 0 {
                flags = Flags::Unknown;
            }
        }
    }
}

fn transfer_control(it: &mut Operands, info: &mut InstructionInfoFactory) {
    let instruction = it.instruction;
    if instruction.is_call_near_indirect() || instruction.is_jmp_near_indirect() {
        let target = it.read(0, FIRST);
        it.statements.push(Statement::Copy(TARGET, target));
    }
    match instruction.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall => it.statements.push(Statement::Call),
        _ if instruction.is_loop() || instruction.is_loopcc() => clobber(it, info),
        FlowControl::XbeginXabortXend => clobber(it, info),
        _ => {}
    }
}

/// None, before any statement is added, for an instruction that is not followed.
fn integer(it: &mut Operands) -> Option<()> {
    use Mnemonic as M;
    let (mnemonic, count) = (it.instruction.mnemonic(), it.instruction.op_count());
    let are_alike = count == 2
        && it.instruction.op0_kind() == OpKind::Register
        && it.instruction.op0_register() == it.instruction.op1_register();
    let rax = Operand::Register(RAX);
    match mnemonic {
        M::Nop | M::Endbr64 => {}
        M::Mov => {
            let from = it.read(1, SECOND);
            it.write(from);
        }
        M::Movzx | M::Movsx | M::Movsxd => {
            let from = it.read(1, SECOND);
            let result = it.extended(FIRST, from, it.bits(1), mnemonic != M::Movzx);
            it.write(result);
        }
        M::Lea => {
            let to = it.result_register();
            it.statements.push(Statement::LoadAddress(to, it.address()));
            it.write(Operand::Register(to));
        }
        M::Xor | M::Sub if are_alike => it.write(Constant(0)),
        // Compilers make -1 so, whatever the register has held.
        M::Or if it.instruction.try_immediate(1).ok() == Some(u64::MAX) => {
            it.write(Constant(u64::MAX));
        }
        M::Add => binary(it, Operator::Add),
        M::Sub => binary(it, Operator::Subtract),
        M::And => binary(it, Operator::And),
        M::Or => binary(it, Operator::Or),
        M::Xor => binary(it, Operator::Xor),
        M::Imul if count > 1 => binary(it, Operator::Multiply),
        M::Inc => with_constant(it, Operator::Add, 1),
        M::Dec => with_constant(it, Operator::Subtract, 1),
        M::Not => with_constant(it, Operator::Xor, u64::MAX),
        M::Neg => with_constant(it, Operator::Multiply, u64::MAX),
        M::Shl | M::Sal | M::Shlx => shift(it, Operator::ShiftLeft),
        M::Shr | M::Shrx => shift(it, Operator::ShiftRight),
        M::Sar | M::Sarx => shift(it, Operator::SignedShiftRight),
        M::Cdqe => drop(it.extended(RAX, rax, 32, true)),
        M::Cdq => {
            let wide = it.extended(FIRST, rax, 32, true);
            let sign = compute(it, FIRST, Operator::SignedShiftRight, wide, Constant(63));
            it.extended(RDX, sign, 32, false);
        }
        M::Div | M::Idiv if it.bits(0) == 32 => divide(it, mnemonic == M::Idiv),
        M::Push if it.instruction.stack_pointer_increment() == -8 => {
            let from = it.read(0, FIRST);
            it.statements.push(Statement::Push(from));
        }
        M::Pop if it.instruction.op0_register().is_gpr64() => {
            it.statements.push(Statement::Pop(it.result_register()));
        }
        M::Leave => it.statements.extend([
            Statement::Copy(STACK_POINTER, Operand::Register(FRAME_POINTER)),
            Statement::Pop(FRAME_POINTER),
        ]),
        _ => return None,
    }
    Some(())
}

fn compute(it: &mut Operands, to: Register, operator: Operator, a: Operand, b: Operand) -> Operand {
    it.statements.push(Statement::Compute(to, operator, a, b));
    Operand::Register(to)
}

fn write_result(it: &mut Operands, operator: Operator, left: Operand, right: Operand) {
    let result = compute(it, it.result_register(), operator, left, right);
    it.write(result);
}

/// Its inputs are its last two operands.
fn binary(it: &mut Operands, operator: Operator) {
    let last = it.instruction.op_count().saturating_sub(1);
    let (left, right) = (
        it.read(last.saturating_sub(1), FIRST),
        it.read(last, SECOND),
    );
    write_result(it, operator, left, right);
}

fn with_constant(it: &mut Operands, operator: Operator, constant: u64) {
    let left = it.read(0, FIRST);
    write_result(it, operator, left, Constant(constant));
}

fn shift(it: &mut Operands, operator: Operator) {
    let (last, bits) = (it.instruction.op_count().saturating_sub(1), it.bits(0));
    let (mut left, count) = (
        it.read(last.saturating_sub(1), FIRST),
        it.read(last, SECOND),
    );
    if operator != Operator::ShiftLeft {
        left = it.extended(FIRST, left, bits, operator == Operator::SignedShiftRight);
    }
    let mask = Constant(if bits == 64 { 63 } else { 31 });
    let count = compute(it, SECOND, Operator::And, count, mask);
    write_result(it, operator, left, count);
}

/// Of edx and eax together, by 32 bits.
fn divide(it: &mut Operands, is_signed: bool) {
    let divisor = it.read(0, SECOND);
    let divisor = it.extended(SECOND, divisor, 32, is_signed);
    let low = it.extended(FIRST, Operand::Register(RAX), 32, false);
    let high = it.extended(THIRD, Operand::Register(RDX), 32, false);
    let high = compute(it, THIRD, Operator::ShiftLeft, high, Constant(32));
    let dividend = compute(it, FIRST, Operator::Or, high, low);
    let operators = match is_signed {
        true => [Operator::SignedDivide, Operator::SignedRemainder],
        false => [Operator::Divide, Operator::Remainder],
    };
    for (to, operator) in [RAX, RDX].into_iter().zip(operators) {
        let result = compute(it, THIRD, operator, dividend, divisor);
        it.extended(to, result, 32, false);
    }
}

/// Extending the sign keeps both the signed and the unsigned order.
fn compare(it: &mut Operands) -> Flags {
    let (mut left, mut right) = (it.read(0, FIRST), it.read(1, SECOND));
    if it.instruction.mnemonic() == Mnemonic::Test {
        (left, right) = (compute(it, FIRST, Operator::And, left, right), Constant(0));
    }
    it.extended(COMPARED[0], left, it.bits(0), true);
    it.extended(COMPARED[1], right, it.bits(0), true);
    match right {
        Constant(0) => Flags::ComparedWithZero,
        _ => Flags::Compared,
    }
}

/// `setcc` and `cmovcc`.
fn conditional(it: &mut Operands, flags: Flags) -> Option<()> {
    use {ConditionCode as C, Operator as O};
    let [a, b] = COMPARED.map(Operand::Register);
    let (operator, left, right) = match it.instruction.condition_code() {
        _ if it.instruction.op_count() > 2 => return None,
        C::e => (O::Equal, a, b),
        C::ne => (O::NotEqual, a, b),
        C::b => (O::Less, a, b),
        C::be => (O::LessOrEqual, a, b),
        C::a => (O::Less, b, a),
        C::ae => (O::LessOrEqual, b, a),
        C::l => (O::SignedLess, a, b),
        C::le => (O::SignedLessOrEqual, a, b),
        C::g => (O::SignedLess, b, a),
        C::ge => (O::SignedLessOrEqual, b, a),
        C::s if flags == Flags::ComparedWithZero => (O::SignedLess, a, b),
        C::ns if flags == Flags::ComparedWithZero => (O::SignedLessOrEqual, b, a),
        _ => return None,
    };
    let condition = compute(it, THIRD, operator, left, right);
    if it.instruction.op_count() == 1 {
        it.write(condition);
        return Some(());
    }
    let (kept, from) = (it.read(0, FIRST), it.read(1, SECOND));
    it.statements.extend([
        Statement::Copy(FIRST, kept),
        Statement::CopyIf {
            to: FIRST,
            from,
            condition: THIRD,
        },
    ]);
    it.write(Operand::Register(FIRST));
    Some(())
}

/// Makes unknown whatever the instruction may write.
fn clobber(it: &mut Operands, info: &mut InstructionInfoFactory) {
    let writes = |access| {
        use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
        matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
    };
    let (instruction, info) = (it.instruction, info.info(it.instruction));
    let operands = || 0..instruction.op_count();
    // A copy of the stack pointer, as in a vector register, lets anything reach the frame.
    if operands().any(|index| whole(instruction.op_register(index)) == Some(STACK_POINTER)) {
        let copy = Statement::Store(it.address(), 0, Operand::Register(STACK_POINTER));
        it.statements.push(copy);
    }
    if info.used_memory().iter().any(|used| writes(used.access())) {
        let is_written =
            |at| instruction.op_kind(at) == OpKind::Memory && writes(info.op_access(at));
        let (is_named, bytes) = (operands().any(is_written), instruction.memory_size().size());
        it.statements.push(match (is_named, bytes as u32) {
            (false, _) => Statement::StoreAnywhere,
            (true, 0) => Statement::Store(it.address(), u32::MAX, Unknown),
            (true, bytes) => Statement::Store(it.address(), bytes, Unknown),
        });
    }
    let written = (info.used_registers().iter()).filter(|used| writes(used.access()));
    let written = written.filter_map(|used| whole(used.register()));
    (it.statements).extend(written.map(|register| Statement::Copy(register, Unknown)));
}
