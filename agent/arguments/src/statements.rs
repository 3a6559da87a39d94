//! What instructions do to integers and memory, in terms of no processor.

/// One of the processor's registers or, from [`TARGET`] on, a temporary one that does not outlive
/// its basic block. All have 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub u8);

pub const TEMPORARIES: usize = 7;
/// Where the statements of an indirect call or jump leave its target.
pub const TARGET: Register = Register(64);
/// For an instruction's first operand and result, and for its other operands.
pub const FIRST: Register = Register(65);
pub const SECOND: Register = Register(66);
pub const THIRD: Register = Register(67);
/// What the flags were last set from, and whether a conditional compare has taken place.
pub const COMPARED: [Register; 2] = [Register(68), Register(69)];
pub const GUARD: Register = Register(70);

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Constant(u64),
    /// A link-time address in the function's own binary.
    Address(u64),
    ThreadPointer,
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub base: Operand,
    /// With its scale.
    pub index: Option<(Register, u8)>,
    pub offset: i64,
}

#[derive(Clone, Copy)]
pub enum Statement {
    Copy(Register, Operand),
    /// The low `bits` of the operand, with zeros or its sign above them.
    Extend {
        to: Register,
        from: Operand,
        bits: u8,
        is_signed: bool,
    },
    /// The low `bits` of the operand, with anything above them.
    CopyLow {
        to: Register,
        from: Operand,
        bits: u8,
    },
    Compute(Register, Operator, Operand, Operand),
    /// `to` becomes `from` unless `condition` is zero.
    CopyIf {
        to: Register,
        from: Operand,
        condition: Register,
    },
    LoadAddress(Register, Address),
    /// So many bytes, with anything above them.
    Load(Register, Address, u8),
    Store(Address, u32, Operand),
    /// A store of unknown extent, through a pointer.
    StoreAnywhere,
    /// A pointer to some place in the frame may have been made.
    ExposeFrame,
    Push(Operand),
    Pop(Register),
    /// All that the calling convention lets a function do before it returns.
    Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    SignedShiftRight,
    Divide,
    Remainder,
    SignedDivide,
    SignedRemainder,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    SignedLess,
    SignedLessOrEqual,
}

impl Operator {
    /// None where the processor would trap.
    pub fn apply(self, left: u64, right: u64) -> Option<u64> {
        let signed = (left.cast_signed(), right.cast_signed());
        Some(match self {
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::ShiftLeft => left.wrapping_shl(right as u32),
            Self::ShiftRight => left.wrapping_shr(right as u32),
            Self::SignedShiftRight => signed.0.wrapping_shr(right as u32).cast_unsigned(),
            Self::Divide => left.checked_div(right)?,
            Self::Remainder => left.checked_rem(right)?,
            Self::SignedDivide => signed.0.checked_div(signed.1)?.cast_unsigned(),
            Self::SignedRemainder => signed.0.checked_rem(signed.1)?.cast_unsigned(),
            Self::Equal => (left == right).into(),
            Self::NotEqual => (left != right).into(),
            Self::Less => (left < right).into(),
            Self::LessOrEqual => (left <= right).into(),
            Self::SignedLess => (signed.0 < signed.1).into(),
            Self::SignedLessOrEqual => (signed.0 <= signed.1).into(),
        })
    }

    /// How many low bits of each operand decide the low `bits` of the result.
    pub fn operand_bits(self, bits: u8) -> (u8, u8) {
        match self {
            Self::Add | Self::Subtract | Self::Multiply => (bits, bits),
            Self::And | Self::Or | Self::Xor => (bits, bits),
            Self::ShiftLeft => (bits, 8),
            Self::ShiftRight | Self::SignedShiftRight => (64, 8),
            _ => (64, 64),
        }
    }
}

/// The low `bits` of `number`, which are 1 to 64, with zeros or its sign above them.
pub fn extend(number: u64, bits: u8, is_signed: bool) -> u64 {
    let unused = 64 - u32::from(bits);
    match is_signed {
        true => ((number << unused).cast_signed() >> unused).cast_unsigned(),
        false => number << unused >> unused,
    }
}
