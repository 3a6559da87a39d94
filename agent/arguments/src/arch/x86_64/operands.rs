//! Reading and writing the operands of an instruction.

use iced_x86::{Instruction, OpKind, Register as Named};

use crate::statements::{Address, FIRST, Operand, Register, Statement};

/// The general register that has `named` as a part.
pub fn whole(named: Named) -> Option<Register> {
    // In the order of their numbers in instructions.
    const DWARF: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    (named.is_gpr()).then(|| Register(DWARF[named.full_register().number()]))
}

fn is_second_byte(named: Named) -> bool {
    matches!(named, Named::AH | Named::BH | Named::CH | Named::DH)
}

pub struct Operands<'a> {
    pub instruction: &'a Instruction,
    pub statements: &'a mut Vec<Statement>,
}

impl Operands<'_> {
    /// Whether all are general registers, memory or constants.
    pub fn are_integers(&self) -> bool {
        (0..self.instruction.op_count()).all(|index| match self.instruction.op_kind(index) {
            OpKind::Register => self.instruction.op_register(index).is_gpr(),
            OpKind::Memory => true,
            _ => self.instruction.try_immediate(index).is_ok(),
        })
    }

    /// Of a register or of memory.
    pub fn bits(&self, index: u32) -> u8 {
        let bytes = match self.instruction.op_kind(index) {
            OpKind::Register => self.instruction.op_register(index).size(),
            _ => self.instruction.memory_size().size(),
        };
        bytes.clamp(1, 8) as u8 * 8
    }

    pub fn address(&self) -> Address {
        let it = self.instruction;
        let (base, index) = (it.memory_base(), it.memory_index());
        let plain = |base| Address {
            base,
            index: None,
            offset: 0,
        };
        if it.is_ip_rel_memory_operand() {
            return plain(Operand::Address(it.ip_rel_memory_address()));
        }
        if [base, index]
            .iter()
            .any(|&it| it != Named::None && !it.is_gpr64())
        {
            return plain(Operand::Unknown);
        }
        let index = whole(index).map(|index| (index, it.memory_index_scale() as u8));
        let (base, index) = match (it.segment_prefix(), whole(base)) {
            (Named::FS, None) => (Operand::ThreadPointer, index),
            (Named::FS, Some(base)) if index.is_none() => (Operand::ThreadPointer, Some((base, 1))),
            (Named::FS | Named::GS, _) => (Operand::Unknown, None),
            (_, base) => (base.map_or(Operand::Constant(0), Operand::Register), index),
        };
        Address {
            base,
            index,
            offset: it.memory_displacement64().cast_signed(),
        }
    }

    /// With anything above the operand's own bits. Memory is loaded into `temporary`.
    pub fn read(&mut self, index: u32, temporary: Register) -> Operand {
        match self.instruction.op_kind(index) {
            OpKind::Register => {
                let named = self.instruction.op_register(index);
                (whole(named).filter(|_| !is_second_byte(named)))
                    .map_or(Operand::Unknown, Operand::Register)
            }
            OpKind::Memory => {
                let load = Statement::Load(temporary, self.address(), self.bits(index) / 8);
                self.statements.push(load);
                Operand::Register(temporary)
            }
            _ => {
                (self.instruction.try_immediate(index)).map_or(Operand::Unknown, Operand::Constant)
            }
        }
    }

    pub fn extended(&mut self, to: Register, from: Operand, bits: u8, is_signed: bool) -> Operand {
        self.statements.push(Statement::Extend {
            to,
            from,
            bits,
            is_signed,
        });
        Operand::Register(to)
    }

    /// Where to compute the result: the destination itself, if that is a whole register.
    pub fn result_register(&self) -> Register {
        let named = self.instruction.op0_register();
        whole(named).filter(|_| named.is_gpr64()).unwrap_or(FIRST)
    }

    /// Into the first operand.
    pub fn write(&mut self, from: Operand) {
        let (named, bits) = (self.instruction.op0_register(), self.bits(0));
        let statement = match (whole(named), bits) {
            (None, _) => Statement::Store(self.address(), (bits / 8).into(), from),
            (Some(to), 64) if matches!(from, Operand::Register(own) if own == to) => return,
            (Some(to), 64) => Statement::Copy(to, from),
            (Some(to), 32) => Statement::Extend {
                to,
                from,
                bits,
                is_signed: false,
            },
            (Some(to), _) if is_second_byte(named) => Statement::Copy(to, Operand::Unknown),
            (Some(to), _) => Statement::CopyLow { to, from, bits },
        };
        self.statements.push(statement);
    }
}
