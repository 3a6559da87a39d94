//! What single instructions do to numbers and to memory, and which of them call an import.

use whyhang_model::debug::InvalidOperation;

use super::branches::{self, Branch};
use super::{decode, words};
use crate::arch::BranchTarget;

pub fn invalid_operation(code: &[u8]) -> InvalidOperation {
    let instruction = words(code).next().and_then(decode);
    let name = instruction.map_or(String::new(), |it| it.opcode.to_string());
    let begins = |all: &[&str]| all.iter().any(|it| name.starts_with(it));
    match () {
        () if begins(&["fadd", "fsub", "fabd"]) => InvalidOperation::Sum,
        () if begins(&["fmul", "fnmul"]) => InvalidOperation::Product,
        () if begins(&["fdiv"]) => InvalidOperation::Quotient,
        () if begins(&["fsqrt"]) => InvalidOperation::SquareRoot,
        () if begins(&["fcmp", "fccmp", "fcmg", "fcmle", "fcmlt", "fmin", "fmax"]) => {
            InvalidOperation::Comparison
        }
        () if begins(&["fcvt"]) && name.ends_with(['s', 'u']) => InvalidOperation::ToInteger,
        () => InvalidOperation::Other,
    }
}

/// The encodings are matched directly, since the decoder lacks SVE.
pub fn last_reads_memory(code: &[u8]) -> Option<bool> {
    let word = words(code).next_back()?;
    let (is, bit) = (
        |mask: u32, value: u32| word & mask == value,
        |at: u32| word >> at & 1 != 0,
    );
    Some(match () {
        // Exclusive and ordered accesses, `cas` and `casp`.
        () if is(0x3f00_0000, 0x0800_0000) => bit(22) || (bit(21) && (bit(23) || !bit(31))),
        // `ldadd` and its kin, `ldraa`, and literals.
        () if is(0x3f20_0c00, 0x3820_0000) || is(0xff20_0400, 0xf820_0400) => true,
        () if is(0x3b00_0000, 0x1800_0000) => true,
        // One register. A load that extends the sign has the other bit.
        () if is(0x3800_0000, 0x3800_0000) || is(0x3f20_0c00, 0x1900_0000) => {
            bit(22) || (bit(23) && !bit(26))
        }
        // Pairs, and structures of vectors.
        () if is(0x3800_0000, 0x2800_0000) || is(0xbe00_0000, 0x0c00_0000) => bit(22),
        // SVE.
        () if is(0x9e00_0000, 0x8400_0000) => word >> 29 != 7,
        // `dc zva`
        () if is(0xffff_ffe0, 0xd50b_7420) => false,
        () => return None,
    })
}

pub fn stubs(table: &[u8], start: u64) -> Vec<(u64, u64)> {
    let (mut found, mut offset) = (Vec::new(), 0);
    while offset < table.len() {
        let address = start.wrapping_add(offset as u64);
        let stub = branches::stub(&table[offset..], address);
        if let Some(BranchTarget::Slot(slot)) = stub.as_ref().map(|it| it.target) {
            found.push((address, slot));
        }
        offset += stub.map_or(4, |it| it.length as usize);
    }
    found
}

pub fn slot_calls(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    (words(code).zip((0..).step_by(4))).filter_map(move |(word, offset): (u32, usize)| {
        let (Branch::IndirectCall(register) | Branch::IndirectJump(register)) =
            Branch::of(word, 0)?
        else {
            return None;
        };
        let address = start.checked_add(offset as u64)?;
        match branches::loaded_target(&code[..offset + 4], address.checked_add(4)?, register)? {
            BranchTarget::Slot(slot) => Some((address, slot)),
            BranchTarget::Direct(_) => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_are_named_for_scalars_and_vectors() {
        for (word, operation) in [
            (0x1e61_1800u32, InvalidOperation::Quotient),
            (0x4ee1_d400, InvalidOperation::Sum),
            (0x1e61_2010, InvalidOperation::Comparison),
            (0x1e78_0000, InvalidOperation::ToInteger),
            (0x1e62_4000, InvalidOperation::Other),
        ] {
            assert_eq!(invalid_operation(&word.to_le_bytes()), operation);
        }
    }

    #[test]
    fn loads_and_atomic_operations_read_and_stores_do_not() {
        let reads = |word: u32| last_reads_memory(&word.to_le_bytes());
        // `ldr`, `ldrsw`, `ldp`, `ldaxr`, `cas`, `ldadd`, `ld1` and `ld1d`.
        #[rustfmt::skip]
        let loads = [
            0xf940_0020, 0xb980_0020, 0xa940_0440, 0x885f_fc20, 0x88a0_7c41, 0xb820_0041,
            0x4c40_7000, 0xa5e0_a000,
        ];
        assert_eq!(loads.map(reads), [Some(true); 8]);
        // `str`, `str q0`, `stp`, `stlxr`, `st1d` and `dc zva`.
        #[rustfmt::skip]
        let stores = [0xf900_0020, 0x3d80_0000, 0xa900_0440, 0x8803_fc22, 0xe5e0_e000, 0xd50b_7420];
        assert_eq!(stores.map(reads), [Some(false); 6]);
        assert_eq!(reads(0x9100_0420), None);
    }

    #[test]
    fn a_stub_with_a_landing_pad_is_found_once() {
        let stub = [
            0xd503_245f,
            0xb000_0010,
            0xf940_0611,
            0x9100_2210,
            0xd61f_0220,
        ];
        let table = stub.map(u32::to_le_bytes);
        assert_eq!(stubs(table.as_flattened(), 0x1000), [(0x1000, 0x2008)]);
        let calls = Vec::from_iter(slot_calls(table.as_flattened(), 0x1000));
        assert_eq!(calls, [(0x1010, 0x2008)]);
    }
}
