//! Where a thread's block of a binary's thread-local variables begins. `pointer` is the thread pointer.

use object::LittleEndian as Le;
use object::elf::{self, ProgramHeader64, Rela64};
use object::read::elf::ProgramHeader;

use crate::arch::{ReadWord, TlsSlot};
use crate::error::Result;

/// The two words that the thread pointer points to.
const CONTROL_BLOCK_BYTES: u64 = 16;

/// `address` is where the relocation was applied.
pub(in crate::arch) fn tls_slot(
    relocation: &Rela64<Le>,
    address: u64,
    word: ReadWord,
) -> Result<Option<TlsSlot>> {
    Ok(match relocation.r_type(Le, false) {
        elf::R_AARCH64_TLS_DTPMOD => Some(TlsSlot::Module(word(address)?)),
        elf::R_AARCH64_TLS_TPREL => Some(TlsSlot::Offset(word(address)?)),
        elf::R_AARCH64_TLSDESC => Some(descriptor(address, word)?),
        _ => None,
    })
}

/// A descriptor has a function and its argument. That is the offset if the function only returns
/// it, and otherwise points to the module's number.
fn descriptor(address: u64, word: ReadWord) -> Result<TlsSlot> {
    /// `ldr x0, [x0, #8]` and `ret`, which may follow a landing pad.
    const RETURNS_ARGUMENT: u64 = 0xd65f_03c0_f940_0400;
    let (function, argument) = (word(address)?, word(address.wrapping_add(8))?);
    let code = [word(function)?, word(function.wrapping_add(4))?];
    Ok(match code.contains(&RETURNS_ARGUMENT) {
        true => TlsSlot::Offset(argument),
        false => TlsSlot::Module(word(argument)?),
    })
}

/// The executable's block follows the control block, but for padding.
pub fn executable_tls_block(segment: &ProgramHeader64<Le>, pointer: u64) -> Option<u64> {
    let beyond = segment.p_vaddr(Le).wrapping_sub(CONTROL_BLOCK_BYTES);
    let padding = beyond % segment.p_align(Le).max(1);
    pointer
        .checked_add(CONTROL_BLOCK_BYTES)?
        .checked_add(padding)
}
