//! Where a thread's block of a binary's thread-local variables begins. `pointer` is the thread pointer.

use object::LittleEndian as Le;
use object::elf::{self, ProgramHeader64, Rela64};
use object::read::elf::ProgramHeader;

use crate::arch::{ReadWord, TlsSlot};
use crate::error::Result;

/// `address` is where the relocation was applied.
pub(in crate::arch) fn tls_slot(
    relocation: &Rela64<Le>,
    address: u64,
    word: ReadWord,
) -> Result<Option<TlsSlot>> {
    Ok(match relocation.r_type(Le, false) {
        elf::R_X86_64_DTPMOD64 => Some(TlsSlot::Module(word(address)?)),
        elf::R_X86_64_TPOFF64 => Some(TlsSlot::Offset(word(address)?)),
        _ => None,
    })
}

/// The executable's block ends at the thread pointer, but for padding.
pub fn executable_tls_block(segment: &ProgramHeader64<Le>, pointer: u64) -> Option<u64> {
    let start = segment.p_vaddr(Le);
    let end = start.checked_add(segment.p_memsz(Le))?;
    pointer.checked_sub(end.checked_next_multiple_of(segment.p_align(Le).max(1))? - start)
}
