//! The conditions of `csel` and `ccmp`, in terms of the values that were compared.

use whyhang_debuginfo::arch::aarch64::condition_holds;

use super::operands::Output;
use crate::statements::Operand::{self, Constant};
use crate::statements::{COMPARED, GUARD, Operator, Register, Statement};

/// The flags are those of a subtraction of [`COMPARED`], as far as this says.
#[derive(Clone, Copy)]
pub struct Flags {
    pub bits: u8,
    pub has_carry: bool,
    pub has_overflow: bool,
    /// What they are instead if [`GUARD`] is zero: N, Z, C and V, from the highest bit down.
    pub otherwise: Option<u8>,
}

impl Flags {
    /// Extending the sign keeps both the signed and the unsigned order.
    pub fn of_subtraction(output: &mut Output, operands: [Operand; 2], bits: u8) -> Self {
        for (to, from) in COMPARED.into_iter().zip(operands) {
            output.0.push(Statement::Extend {
                to,
                from,
                bits,
                is_signed: true,
            });
        }
        Self {
            bits,
            has_carry: true,
            has_overflow: true,
            otherwise: None,
        }
    }

    /// It takes `temporary`, which must not hold `a`.
    pub fn of_addition(
        output: &mut Output,
        [a, b]: [Operand; 2],
        bits: u8,
        temporary: Register,
    ) -> Self {
        // The constants that an instruction holds are small.
        let is_exact = matches!(b, Constant(1..));
        let negated = output.compute(temporary, Operator::Subtract, Constant(0), b);
        Self {
            has_carry: is_exact,
            has_overflow: is_exact,
            ..Self::of_subtraction(output, [a, negated], bits)
        }
    }

    pub fn of_logic(output: &mut Output, result: Operand, bits: u8) -> Self {
        Self {
            has_carry: false,
            ..Self::of_subtraction(output, [result, Constant(0)], bits)
        }
    }

    /// Leaves 1 in `to` if the condition holds, and otherwise 0. `spare` is taken too.
    pub fn test(
        self,
        output: &mut Output,
        condition: u8,
        [to, spare]: [Register; 2],
    ) -> Option<()> {
        use Operator as O;
        let [a, b] = COMPARED.map(Operand::Register);
        let (operator, left, right) = match condition {
            0 => (O::Equal, a, b),
            1 => (O::NotEqual, a, b),
            2 | 3 | 8 | 9 if !self.has_carry => return None,
            2 => (O::LessOrEqual, b, a),
            3 => (O::Less, a, b),
            8 => (O::Less, b, a),
            9 => (O::LessOrEqual, a, b),
            4 | 5 => {
                let difference = output.compute(spare, O::Subtract, a, b);
                let difference = output.extended(spare, difference, self.bits, true);
                match condition {
                    4 => (O::SignedLess, difference, Constant(0)),
                    _ => (O::SignedLessOrEqual, Constant(0), difference),
                }
            }
            10..=13 if !self.has_overflow => return None,
            10 => (O::SignedLessOrEqual, b, a),
            11 => (O::SignedLess, a, b),
            12 => (O::SignedLess, b, a),
            13 => (O::SignedLessOrEqual, a, b),
            _ => return None,
        };
        let Some(otherwise) = self.otherwise else {
            output.compute(to, operator, left, right);
            return Some(());
        };
        let from = output.compute(spare, operator, left, right);
        output.0.extend([
            Statement::Copy(to, Constant(condition_holds(condition, otherwise).into())),
            Statement::CopyIf {
                to,
                from,
                condition: GUARD,
            },
        ]);
        Some(())
    }
}
