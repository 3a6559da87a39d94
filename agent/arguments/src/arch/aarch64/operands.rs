//! Reading and writing the registers and constants of an instruction.

use yaxpeax_arm::armv8::a64::{Operand as Named, SIMDSizeCode, ShiftStyle, SizeCode};

use super::FIRST_VECTOR;
use crate::statements::Operand::{self, Constant};
use crate::statements::{FIRST, Operator, Register, Statement};

pub struct Output<'a>(pub &'a mut Vec<Statement>);

/// The register that has `named` as its low part. None for the zero register.
pub fn whole(named: Named) -> Option<Register> {
    match named {
        Named::Register(_, number @ ..31) | Named::RegisterOrSP(_, number) => {
            Some(Register(number as u8))
        }
        Named::SIMDRegister(_, number) => Some(vector(number)),
        _ => None,
    }
}

pub fn vector(number: u16) -> Register {
    Register(FIRST_VECTOR + number as u8)
}

/// Of a register, as far as it is followed.
pub fn bits(named: Named) -> u8 {
    match named {
        Named::Register(SizeCode::W, _) | Named::RegisterOrSP(SizeCode::W, _) => 32,
        Named::SIMDRegister(size, _) => lane_bits(size),
        _ => 64,
    }
}

pub fn lane_bits(size: SIMDSizeCode) -> u8 {
    match size {
        SIMDSizeCode::B => 8,
        SIMDSizeCode::H => 16,
        SIMDSizeCode::S => 32,
        SIMDSizeCode::D | SIMDSizeCode::Q => 64,
    }
}

/// A register or a constant, with anything above its own bits.
pub fn plain(named: Named) -> Option<Operand> {
    Some(match named {
        Named::Register(_, 31) => Constant(0),
        Named::Immediate(number) => Constant(number.into()),
        Named::Imm64(number) => Constant(number),
        Named::ImmShift(number, shift) => Constant(u64::from(number).checked_shl(shift.into())?),
        _ => Operand::Register(whole(named)?),
    })
}

impl Output<'_> {
    pub fn compute(&mut self, to: Register, operator: Operator, a: Operand, b: Operand) -> Operand {
        self.0.push(Statement::Compute(to, operator, a, b));
        Operand::Register(to)
    }

    /// `bits` are 8, 16, 32 or 64, as memory has no other sizes. With 64, `to` is not written.
    pub fn extended(&mut self, to: Register, from: Operand, bits: u8, is_signed: bool) -> Operand {
        if bits == 64 {
            return from;
        }
        self.0.push(Statement::Extend {
            to,
            from,
            bits,
            is_signed,
        });
        Operand::Register(to)
    }

    /// As `extended`, with any number of bits.
    pub fn field(&mut self, to: Register, from: Operand, bits: u8, is_signed: bool) -> Operand {
        let (around, unused) = (bits.next_power_of_two().max(8), 64 - bits);
        let from = self.extended(to, from, around, is_signed);
        if around == bits {
            from
        } else if is_signed {
            let high = self.shifted(to, Operator::ShiftLeft, from, unused);
            self.shifted(to, Operator::SignedShiftRight, high, unused)
        } else {
            self.compute(to, Operator::And, from, Constant(u64::MAX >> unused))
        }
    }

    pub fn shifted(&mut self, to: Register, shift: Operator, from: Operand, count: u8) -> Operand {
        match count {
            0 => from,
            _ => self.compute(to, shift, from, Constant(count.into())),
        }
    }

    /// Its low `bits` are right. A register may be shifted or extended, which takes `temporary`.
    pub fn read(&mut self, named: Named, bits: u8, temporary: Register) -> Option<Operand> {
        use {Operator as O, ShiftStyle as S};
        let Named::RegShift(style, count, size, number) = named else {
            return plain(named);
        };
        let register = Named::Register(size, number);
        let own = self::bits(register);
        let (kept, is_signed, shift) = match style {
            S::LSL if own == bits => (64, false, O::ShiftLeft),
            S::LSL | S::UXTX | S::SXTX => (own, false, O::ShiftLeft),
            S::LSR => (own, false, O::ShiftRight),
            S::ASR => (own, true, O::SignedShiftRight),
            S::UXTB | S::SXTB => (8, style == S::SXTB, O::ShiftLeft),
            S::UXTH | S::SXTH => (16, style == S::SXTH, O::ShiftLeft),
            S::UXTW | S::SXTW => (32, style == S::SXTW, O::ShiftLeft),
            S::ROR => return None,
        };
        let from = self.extended(temporary, plain(register)?, kept, is_signed);
        Some(self.shifted(temporary, shift, from, count))
    }

    /// The rest of the register becomes zero.
    pub fn write(&mut self, named: Named, from: Operand) {
        match (whole(named), bits(named)) {
            (None, _) => {}
            (Some(to), 64) => self.0.push(Statement::Copy(to, from)),
            (Some(to), bits) => drop(self.extended(to, from, bits, false)),
        }
    }

    /// Straight into a whole register, since a copy of the stack pointer would expose the frame.
    pub fn write_result(&mut self, named: Named, operator: Operator, a: Operand, b: Operand) {
        match whole(named).filter(|_| bits(named) == 64) {
            Some(to) => drop(self.compute(to, operator, a, b)),
            None => {
                let result = self.compute(FIRST, operator, a, b);
                self.write(named, result);
            }
        }
    }
}
