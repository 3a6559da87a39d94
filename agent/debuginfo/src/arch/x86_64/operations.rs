//! What single instructions do to numbers and to memory, and which of them call an import.

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, OpAccess, OpKind};
use whyhang_model::debug::InvalidOperation;

use super::{STUB_BYTES, stub_slot};

pub fn invalid_operation(code: &[u8]) -> InvalidOperation {
    let instruction = Decoder::new(64, code, DecoderOptions::NONE).decode();
    let name = format!("{:?}", instruction.mnemonic()).to_ascii_lowercase();
    let name = name.strip_prefix('v').unwrap_or(&name);
    let begins = |all: &[&str]| all.iter().any(|it| name.starts_with(it));
    match () {
        () if begins(&["add", "sub", "hadd", "hsub"]) => InvalidOperation::Sum,
        () if begins(&["mul"]) => InvalidOperation::Product,
        () if begins(&["div"]) => InvalidOperation::Quotient,
        () if begins(&["sqrt"]) => InvalidOperation::SquareRoot,
        () if begins(&["comi", "ucomi", "cmp", "min", "max"]) => InvalidOperation::Comparison,
        () if begins(&["cvt"]) && ["si", "dq", "qq"].iter().any(|it| name.ends_with(it)) => {
            InvalidOperation::ToInteger
        }
        () => InvalidOperation::Other,
    }
}

pub fn last_reads_memory(code: &[u8]) -> Option<bool> {
    let last = Decoder::new(64, code, DecoderOptions::NONE)
        .into_iter()
        .last()?;
    let operand = (0..last.op_count()).find(|&index| last.op_kind(index) == OpKind::Memory)?;
    match InstructionInfoFactory::new().info(&last).op_access(operand) {
        OpAccess::None | OpAccess::NoMemAccess => None,
        OpAccess::Write | OpAccess::CondWrite => Some(false),
        _ => Some(true),
    }
}

pub fn stubs(table: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    const ALIGNMENT: usize = 8;
    (0..table.len())
        .step_by(ALIGNMENT)
        .filter_map(move |index| {
            let (mut bytes, address) = ([0; STUB_BYTES], start.checked_add(index as u64)?);
            (bytes.iter_mut().zip(&table[index..])).for_each(|(to, from)| *to = *from);
            address.checked_add(STUB_BYTES as u64)?;
            Some((address, stub_slot(&bytes, address)?))
        })
}

/// Every byte is tried as the start of one.
pub fn slot_calls(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    let found = [[0xff, 0x15], [0xff, 0x25]]
        .into_iter()
        .flat_map(|opcode| Vec::from_iter(memchr::memmem::find_iter(code, &opcode)));
    found.filter_map(move |index| {
        let distance = i32::from_le_bytes(*code.get(index + 2..)?.first_chunk()?);
        let address = start.checked_add(index as u64)?;
        Some((
            address,
            address.checked_add_signed(6 + i64::from(distance))?,
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_are_named_with_and_without_avx() {
        for (code, operation) in [
            (&[0xf2, 0x0f, 0x5e, 0xc1][..], InvalidOperation::Quotient),
            (&[0xc5, 0xfd, 0x5c, 0xc1], InvalidOperation::Sum),
            (&[0x66, 0x0f, 0x2f, 0xc1], InvalidOperation::Comparison),
            (&[0xf2, 0x0f, 0x2c, 0xc0], InvalidOperation::ToInteger),
            (&[0xf2, 0x0f, 0x5a, 0xc0], InvalidOperation::Other),
            (&[], InvalidOperation::Other),
        ] {
            assert_eq!(invalid_operation(code), operation);
        }
    }

    #[test]
    fn an_increment_in_memory_reads_it_and_a_store_does_not() {
        assert_eq!(last_reads_memory(&[0x90, 0x83, 0x00, 0x01]), Some(true));
        assert_eq!(last_reads_memory(&[0x8b, 0x00, 0x89, 0x00]), Some(false));
        assert_eq!(last_reads_memory(&[0x8b, 0x00, 0x8d, 0x00]), None);
        assert_eq!(last_reads_memory(&[0xf3, 0xa4]), None);
    }
}
