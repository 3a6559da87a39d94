//! All that an instruction may write. This goes by the groups of encodings, so that it also holds
//! for instructions that the decoder does not know.

use whyhang_debuginfo::arch::aarch64::branches::Branch;
use whyhang_debuginfo::arch::aarch64::decode;
use yaxpeax_arm::armv8::a64::{Opcode, Operand};

use super::Access;

const STACK_POINTER: u32 = 1 << 31;
/// x16, x17 and x30, which pointer authentication and the linker's stubs use without naming them.
const IMPLIED: u32 = 3 << 16 | 1 << 30;

#[derive(Clone, Copy, Default)]
pub struct Writes {
    /// A bit for each of x0 to x30, and the last for the stack pointer.
    pub general: u32,
    pub vectors: u32,
    pub flags: bool,
    pub memory: Option<Stored>,
}

/// A `base` of 31 is the stack pointer.
#[derive(Clone, Copy)]
pub enum Stored {
    /// At most so many bytes from the address in `base` on.
    From { base: u16, bytes: u32 },
    /// On either side of the address in `base`, or through any other pointer.
    Around { base: u16 },
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn has(self, bit: u32) -> bool {
        self.0 >> bit & 1 != 0
    }

    /// The bit of the register whose number begins at `low`.
    fn register(self, low: u32) -> u32 {
        1 << (self.0 >> low & 31)
    }

    /// As `register`, where 31 is the zero register.
    fn general(self, low: u32) -> u32 {
        self.register(low) & !STACK_POINTER
    }

    /// The first operand, if it is a list of up to four vectors.
    fn vector_list(self) -> u32 {
        15u32.rotate_left(self.0 & 31)
    }

    fn base(self) -> u16 {
        self.0 as u16 >> 5 & 31
    }
}

impl Writes {
    const NOTHING: Self = Self {
        general: 0,
        vectors: 0,
        flags: false,
        memory: None,
    };

    /// Of a call, only its results and what the way to the callee takes.
    pub fn of(word: u32) -> Self {
        let word = Word(word);
        match (Branch::of(word.0, 0), word.0 >> 25 & 15) {
            (Some(Branch::Call(_) | Branch::IndirectCall(_)), _) => {
                Self::integer(IMPLIED | 3, true)
            }
            (Some(_), _) => Self::NOTHING,
            (_, 0b0010) => Self::of_sve(word),
            (_, 0b1000 | 0b1001) => Self::with_immediate(word),
            (_, 0b0101 | 0b1101) => Self::with_registers(word),
            (_, 0b0111 | 0b1111) => Self::of_vectors(word),
            (_, 0b0100 | 0b0110 | 0b1100 | 0b1110) => Self::of_memory(word),
            (_, 0b1010 | 0b1011) => Self::of_system(word),
            _ => Self::anything(word),
        }
    }

    pub fn has_general(&self, number: u16) -> bool {
        self.general >> number & 1 != 0
    }

    fn integer(general: u32, flags: bool) -> Self {
        Self {
            general,
            flags,
            ..Self::NOTHING
        }
    }

    /// The stack pointer is written only as a destination or as a base.
    fn anything(word: Word) -> Self {
        Self {
            general: !STACK_POINTER | word.register(0) | word.register(5),
            vectors: u32::MAX,
            flags: true,
            memory: Some(Stored::Around { base: word.base() }),
        }
    }

    fn with_immediate(word: Word) -> Self {
        let is_sum = word.is(0x0300_0000, 0x0100_0000);
        let is_logical = word.is(0x0380_0000, 0x0200_0000);
        let flags = word.has(29) && (is_sum || is_logical && word.has(30));
        let general = match (is_sum || is_logical) && !flags {
            true => word.register(0),
            false if word.is(0xff80_0000, 0xf380_0000) => IMPLIED,
            false => word.general(0),
        };
        Self::integer(general, flags)
    }

    fn with_registers(word: Word) -> Self {
        let is_logical = word.is(0x1100_0000, 0);
        let flags = word.has(29) && (!is_logical || word.has(30));
        // Sums with an extended register, `irg` and `addpt`.
        let may_set_stack = word.is(0x3f20_0000, 0x0b20_0000)
            || word.is(0xffe0_fc00, 0x9ac0_1000)
            || word.is(0xbfe0_e000, 0x9a00_2000);
        let is_conditional_compare = word.is(0x1fe0_0000, 0x1a40_0000);
        let general = if may_set_stack {
            word.register(0)
        } else if is_conditional_compare {
            0
        } else if word.is(0xffff_8000, 0xdac1_8000) {
            IMPLIED
        } else {
            word.general(0)
        };
        Self::integer(general, flags)
    }

    fn of_vectors(word: Word) -> Self {
        // `fcmp` and `fccmp`.
        if word.is(0x5f20_3c00, 0x1e20_2000) || word.is(0x5f20_0c00, 0x1e20_0400) {
            return Self::integer(0, true);
        }
        let is_conversion = word.is(0x5f20_fc00, 0x1e20_0000) || word.is(0x5f20_0000, 0x1e00_0000);
        let is_from_lane = word.is(0xbfe0_ec00, 0x0e00_2c00);
        let is_to_general = is_conversion && !matches!(word.0 >> 16 & 7, 2 | 3 | 7) || is_from_lane;
        Self {
            general: if is_to_general { word.general(0) } else { 0 },
            vectors: word.register(0),
            // `fjcvtzs`
            flags: word.is(0xffff_fc00, 0x1e7e_0000),
            memory: None,
        }
    }

    fn of_sve(word: Word) -> Self {
        // Counts of elements, `lasta` and its relatives, and counts of predicates.
        let is_to_general = word.is(0xff20_e000, 0x0420_e000)
            || word.is(0xff2e_e000, 0x0520_a000)
            || word.is(0xff20_c000, 0x2520_8000);
        let adds_length = word.is(0xff20_f000, 0x0420_5000);
        let is_store = word.is(0xe000_0000, 0xe000_0000);
        Self {
            general: match adds_length {
                true => word.register(0),
                false if is_to_general => word.general(0),
                false => 0,
            },
            vectors: word.vector_list(),
            flags: true,
            memory: is_store.then_some(Stored::Around { base: word.base() }),
        }
    }

    fn of_memory(word: Word) -> Self {
        let (base, known) = (word.base(), decode(word.0));
        if let Some(access) = known.as_ref().and_then(Access::of) {
            return Self::of_access(&access, base);
        }
        let storing = |general, memory| Self {
            general,
            memory: Some(memory),
            ..Self::NOTHING
        };
        match known.map(|it| it.opcode) {
            Some(Opcode::PRFM | Opcode::PRFUM) => Self::NOTHING,
            // Of structures, with vectors.
            _ if word.is(0xbe00_0000, 0x0c00_0000) => Self {
                general: if word.has(23) { word.register(5) } else { 0 },
                vectors: if word.has(22) { word.vector_list() } else { 0 },
                flags: false,
                memory: (!word.has(22)).then_some(Stored::From { base, bytes: 64 }),
            },
            // Exclusive and ordered ones, and `cas`, which may take a pair.
            _ if word.is(0x3f00_0000, 0x0800_0000) => {
                let pair = word.general(16) | word.general(16) << 1 & !STACK_POINTER;
                let general = word.general(0) | word.general(10) | pair;
                storing(general, Stored::From { base, bytes: 16 })
            }
            // Atomic operations.
            Some(_) if word.is(0x3f20_0c00, 0x3820_0000) => {
                storing(word.general(0), Stored::From { base, bytes: 16 })
            }
            // Ordered ones with an offset.
            _ if word.is(0x3f20_0c00, 0x1900_0000) => {
                storing(word.general(0), Stored::Around { base })
            }
            // The steps of a `memcpy` or `memset`.
            _ if word.is(0x3b20_0c00, 0x1900_0400) => Self {
                flags: true,
                ..storing(
                    word.general(0) | word.general(5) | word.general(16),
                    Stored::Around { base },
                )
            },
            _ => Self::anything(word),
        }
    }

    fn of_access(access: &Access, base: u16) -> Self {
        let mut writes = Self {
            general: access.moved_base().map_or(0, |(base, _)| 1 << base),
            memory: (!access.is_load).then_some(Stored::Around { base }),
            ..Self::NOTHING
        };
        for (register, _) in access.registers().filter(|_| access.is_load) {
            match register {
                Operand::Register(_, number @ ..31) => writes.general |= 1 << number,
                Operand::SIMDRegister(_, number) => writes.vectors |= 1 << number,
                _ => {}
            }
        }
        writes
    }

    fn of_system(word: Word) -> Self {
        let operand = word.0 as u16 & 31;
        match word.0 {
            // Of the hints, only those for pointer authentication and features have an effect.
            _ if word.is(0xffff_f01f, 0xd503_201f) => match word.0 >> 5 & 127 {
                0..=6 | 16..=20 | 32..=38 => Self::NOTHING,
                _ => Self::integer(IMPLIED, false),
            },
            // Barriers.
            _ if word.is(0xffff_f01f, 0xd503_301f) => Self::NOTHING,
            // `mrs`. A random number comes with flags.
            0xd530_0000..0xd540_0000 => {
                Self::integer(word.general(0), word.is(0xffff_ffc0, 0xd53b_2400))
            }
            // `msr` and operations on caches. A change of SME's mode clears the vectors.
            0xd500_0000..0xd520_0000 => Self {
                general: 0,
                memory: (word.is(0xfff8_0000, 0xd508_0000))
                    .then_some(Stored::Around { base: operand }),
                ..Self::anything(word)
            },
            // `svc`
            _ if word.is(0xffe0_001f, 0xd400_0001) => Self {
                memory: Some(Stored::Around { base: 0 }),
                ..Self::integer(1, false)
            },
            _ => Self::anything(word),
        }
    }
}
