//! The frames for which no binary has unwind rules: the kernel's for a signal, and the linker's stubs.

use std::ops::Range;

use gimli::{AArch64, Register, RegisterRule};
use whyhang_target::arch::aarch64::signal_frame::{RETURN_CODE, SAVED_REGISTERS, SAVED_VECTORS};

use super::{branches, words};
use crate::arch::MAX_STUB_BYTES;
use crate::elf::Elf;

/// `stp x16, x30, [sp, #-16]!`, with which the first entry of the linkage table begins.
const PUSH_FOR_LOADER: u32 = 0xa9bf_7bf0;

pub struct KnownFrame {
    pub code: Range<u64>,
    /// How far it has lowered the stack pointer.
    pub size: i64,
    pub registers: Vec<(Register, RegisterRule<usize>)>,
}

/// `address` is in the code to which handlers return, or is the byte before it.
pub fn of_signal(elf: &Elf, address: u64) -> Option<KnownFrame> {
    let mut starts = [
        address.checked_next_multiple_of(4)?,
        address.wrapping_sub(4),
    ]
    .into_iter();
    let start = starts.find(|&start| elf.bytes_at(start).starts_with(&RETURN_CODE))?;
    let saved = |number: u16, at: usize| (Register(number), RegisterRule::Offset(at as i64));
    let general = (0..=AArch64::PC.0).map(|it| saved(it, SAVED_REGISTERS + 8 * usize::from(it)));
    let vectors = (8..16).map(|it| saved(AArch64::V0.0 + it, SAVED_VECTORS + 16 * usize::from(it)));
    Some(KnownFrame {
        code: start..start.saturating_add(RETURN_CODE.len() as u64),
        size: 0,
        registers: general.chain(vectors).collect(),
    })
}

pub fn of_stub(elf: &Elf, address: u64) -> Option<KnownFrame> {
    (0..MAX_STUB_BYTES).step_by(4).rev().find_map(|done| {
        let start = address.checked_sub(done as u64)?;
        let code = elf.bytes_at(start);
        let end = start.checked_add(branches::stub(code, start)?.length)?;
        let has_pushed = words(code.get(..done)?).any(|word| word == PUSH_FOR_LOADER);
        (address < end).then(|| KnownFrame {
            code: start..end,
            size: if has_pushed { 16 } else { 0 },
            registers: Vec::new(),
        })
    })
}
