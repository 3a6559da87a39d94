//! Calls and jumps in machine code. Their few encodings are matched directly, so that an
//! instruction which the decoder does not know is still known to be none of them.

use super::words;
use crate::arch::{BranchTarget, MAX_STUB_BYTES};

/// How far before a branch its register may be loaded.
pub(super) const REACH_BYTES: usize = 64;

const BTI_C: u32 = 0xd503_245f;

/// Registers are given by their numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Branch {
    Jump(u64),
    Conditional(u64),
    Call(u64),
    IndirectJump(u32),
    IndirectCall(u32),
    Return,
    /// `brk`, `hlt` or `udf`.
    Trap,
}

impl Branch {
    /// None for an instruction that goes on to the next.
    pub fn of(word: u32, address: u64) -> Option<Self> {
        let target = |low, bits| address.wrapping_add_signed(4 * signed(word, low, bits));
        Some(match word >> 24 {
            0x14..=0x17 => Self::Jump(target(0, 26)),
            0x94..=0x97 => Self::Call(target(0, 26)),
            // `b.cond`, `cbz` and `cbnz`.
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Self::Conditional(target(5, 19)),
            // `tbz` and `tbnz`.
            0x36 | 0x37 | 0xb6 | 0xb7 => Self::Conditional(target(5, 14)),
            // Those that compare two values themselves, from Armv9.6 on.
            0x74 | 0x75 | 0xf4 | 0xf5 => Self::Conditional(target(5, 9)),
            // With or without pointer authentication.
            0xd6 | 0xd7 => match word >> 21 & 7 {
                0 => Self::IndirectJump(source(word)),
                1 => Self::IndirectCall(source(word)),
                _ => Self::Return,
            },
            0x55 => Self::Return,
            0xd4 if matches!(word >> 21 & 7, 1 | 2) => Self::Trap,
            0 if word >> 16 == 0 => Self::Trap,
            _ => return None,
        })
    }
}

fn signed(word: u32, low: u32, bits: u32) -> i64 {
    ((word << (32 - low - bits)).cast_signed() >> (32 - bits)).into()
}

fn source(word: u32) -> u32 {
    word >> 5 & 31
}

/// Where `register` leads at the branch that `code` ends in, if it was made from `adrp` just before.
pub fn loaded_target(code: &[u8], end: u64, mut register: u32) -> Option<BranchTarget> {
    let before = words(code).rev().zip(1..).skip(1).take(REACH_BYTES / 4);
    let mut found: Option<BranchTarget> = None;
    for (word, back) in before {
        Branch::of(word, 0).is_none().then_some(())?;
        let is_pair_load = word & 0x3a40_0000 == 0x2840_0000;
        if word & 31 != register && !(is_pair_load && word >> 10 & 31 == register) {
            continue;
        }
        let (immediate, at) = (u64::from(word >> 10 & 0xfff), end.wrapping_sub(4 * back));
        (register, found) = match (word, found) {
            // `adrp`
            (_, Some(target)) if word & 0x9f00_0000 == 0x9000_0000 => {
                let pages = signed(word, 5, 19) << 2 | i64::from(word >> 29 & 3);
                let page = (at & !0xfff).wrapping_add_signed(pages << 12);
                return Some(match target {
                    BranchTarget::Direct(offset) => BranchTarget::Direct(page | offset),
                    BranchTarget::Slot(offset) => BranchTarget::Slot(page.wrapping_add(offset)),
                });
            }
            // `ldr`, `add` and `mov`
            (0xf940_0000..0xf980_0000, None) => {
                (source(word), Some(BranchTarget::Slot(8 * immediate)))
            }
            (0x9100_0000..0x9140_0000, None) => {
                (source(word), Some(BranchTarget::Direct(immediate)))
            }
            _ if word & 0xffe0_ffe0 == 0xaa00_03e0 => (word >> 16 & 31, found),
            _ => return None,
        };
    }
    None
}

/// An entry of the procedure linkage table, or a veneer that reaches a distant function.
pub struct Stub {
    pub target: BranchTarget,
    pub length: u64,
}

/// The one that `code` begins with. Stubs may change only x16 and x17.
pub fn stub(code: &[u8], address: u64) -> Option<Stub> {
    const AUTHENTICATIONS: [u32; 2] = [0xd503_219f, 0xd503_21df];
    let is_allowed = |&(word, index): &(u32, usize)| {
        matches!(word & 31, 16 | 17) && Branch::of(word, 0).is_none()
            || (word, index) == (BTI_C, 0)
            || AUTHENTICATIONS.contains(&word)
    };
    let mut all = words(code).zip(0..MAX_STUB_BYTES / 4);
    let (last, index) = all.find(|it| !is_allowed(it))?;
    let Branch::IndirectJump(register @ (16 | 17)) = Branch::of(last, 0)? else {
        return None;
    };
    let length = 4 * (index as u64 + 1);
    let target = loaded_target(
        &code[..length as usize],
        address.checked_add(length)?,
        register,
    )?;
    Some(Stub { target, length })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn every_kind_of_branch_is_known_with_its_target() {
        for (word, branch) in [
            (0x17ff_ffff, Some(Branch::Jump(0xffc))),
            (0x9400_0004, Some(Branch::Call(0x1010))),
            (0x54ff_ffc1, Some(Branch::Conditional(0xff8))),
            (0xb400_0040, Some(Branch::Conditional(0x1008))),
            (0x37ff_ffe0, Some(Branch::Conditional(0xffc))),
            (0xd61f_0220, Some(Branch::IndirectJump(17))),
            (0xd63f_0060, Some(Branch::IndirectCall(3))),
            (0xd65f_03c0, Some(Branch::Return)),
            (0xd65f_0bff, Some(Branch::Return)),
            (0xd420_7d00, Some(Branch::Trap)),
            // `svc`, and `ptrue` of SVE.
            (0xd400_0001, None),
            (0x25d8_e3e0, None),
        ] {
            assert_eq!(Branch::of(word, 0x1000), branch, "{word:x}");
        }
    }

    #[test]
    fn stubs_lead_to_their_slots_and_veneers_to_their_functions() {
        let target = |words: &[u32]| Some(stub(&code(words), 0x1ff8)?.target);
        let (adrp, ldr, add) = (0xb000_0010, 0xf940_0611, 0x9100_2210);
        let slot = Some(BranchTarget::Slot(0x2008));
        assert_eq!(target(&[adrp, ldr, add, 0xd61f_0220]), slot);
        assert_eq!(
            target(&[BTI_C, adrp, ldr, add, 0xd503_219f, 0xd61f_0220]),
            slot
        );
        let veneer = target(&[adrp, add, 0xd61f_0200]);
        assert_eq!(veneer, Some(BranchTarget::Direct(0x2008)));
        // `mov x0, x1` makes it a function.
        assert_eq!(target(&[adrp, ldr, 0xaa01_03e0, 0xd61f_0220]), None);
    }
}
