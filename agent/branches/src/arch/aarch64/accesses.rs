//! Plain loads and stores, of one register or of a pair.

use yaxpeax_arm::armv8::a64::{Instruction, Opcode, Operand, SIMDSizeCode, SizeCode};

#[derive(Clone, Copy)]
pub struct Access {
    pub is_load: bool,
    /// For each register.
    pub bytes: u8,
    pub is_signed: bool,
    pub first: Operand,
    pub second: Option<Operand>,
    pub address: Operand,
}

impl Access {
    /// None for those that are atomic or ordered, or that take structures apart.
    pub fn of(instruction: &Instruction) -> Option<Self> {
        use Opcode::*;
        let [first, second, third, _] = instruction.operands;
        let own = match first {
            Operand::SIMDRegister(SIMDSizeCode::B, _) => 1,
            Operand::SIMDRegister(SIMDSizeCode::H, _) => 2,
            Operand::SIMDRegister(SIMDSizeCode::S, _) | Operand::Register(SizeCode::W, _) => 4,
            Operand::SIMDRegister(SIMDSizeCode::D, _) | Operand::Register(SizeCode::X, _) => 8,
            Operand::SIMDRegister(SIMDSizeCode::Q, _) => 16,
            _ => return None,
        };
        let (is_load, bytes, is_signed) = match instruction.opcode {
            LDR | LDUR | LDP | LDNP => (true, own, false),
            LDRB | LDURB => (true, 1, false),
            LDRH | LDURH => (true, 2, false),
            LDRSB | LDURSB => (true, 1, true),
            LDRSH | LDURSH => (true, 2, true),
            LDRSW | LDURSW | LDPSW => (true, 4, true),
            STR | STUR | STP | STNP => (false, own, false),
            STRB | STURB => (false, 1, false),
            STRH | STURH => (false, 2, false),
            _ => return None,
        };
        let is_pair = third != Operand::Nothing;
        let access = Self {
            is_load,
            bytes,
            is_signed,
            first,
            second: is_pair.then_some(second),
            address: if is_pair { third } else { second },
        };
        access.is_predictable().then_some(access)
    }

    /// The processor may do as it likes where one register would get two values, or would be both
    /// stored and moved on.
    fn is_predictable(&self) -> bool {
        let is_base = |register| match (register, self.moved_base()) {
            (Operand::Register(_, number @ ..31), Some((base, _))) => number == base,
            _ => false,
        };
        let loads_twice = self.is_load && self.second == Some(self.first);
        !loads_twice && !self.registers().any(|(register, _)| is_base(register))
    }

    /// Each with its distance from the address.
    pub fn registers(&self) -> impl Iterator<Item = (Operand, i64)> + use<> {
        let second = self.second.map(|second| (second, self.bytes.into()));
        [(self.first, 0)].into_iter().chain(second)
    }

    /// The register that it moves on, and by how much.
    pub fn moved_base(&self) -> Option<(u16, i32)> {
        match self.address {
            Operand::RegPreIndex(base, step, true) | Operand::RegPostIndex(base, step) => {
                Some((base, step))
            }
            _ => None,
        }
    }
}
