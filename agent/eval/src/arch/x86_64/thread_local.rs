//! Where a thread's block of a binary's thread-local variables begins. `pointer` is the thread pointer.

use object::LittleEndian as Le;
use object::elf::{self, Rela64};
use object::read::elf::{ProgramHeader, Sym};
use whyhang_debuginfo::elf::Elf;
use whyhang_model::debug::{Absence, EvalError};

use crate::error::{Result, UNSUPPORTED};
use crate::scopes::binary::symbol_table;

type ReadWord<'a> = &'a dyn Fn(u64) -> Result<u64>;

/// Reads what the loader wrote for the library's own code to find the block with.
pub fn library_tls_block(elf: &Elf, bias: u64, pointer: u64, word: ReadWord) -> Result<u64> {
    let (symbols, _) = symbol_table(elf, ".dynsym").unwrap_or_default();
    let relocations = elf.section_bytes(".rela.dyn").unwrap_or_default();
    let relocations: &[Rela64<Le>] =
        object::pod::slice_from_all_bytes(relocations).unwrap_or_default();
    for relocation in relocations {
        let index = relocation.r_sym(Le, false) as usize;
        let own = symbols
            .get(index)
            .filter(|s| index == 0 || !s.is_undefined(Le));
        let Some(symbol) = own else { continue };
        let slot = || word(bias.wrapping_add(relocation.r_offset.get(Le)));
        match relocation.r_type(Le, false) {
            elf::R_X86_64_DTPMOD64 => return block_of_module(slot()?, pointer, word),
            elf::R_X86_64_TPOFF64 => {
                let within = (symbol.st_value(Le)).wrapping_add_signed(relocation.r_addend.get(Le));
                return Ok(pointer.wrapping_add(slot()?).wrapping_sub(within));
            }
            _ => {}
        }
    }
    Err(UNSUPPORTED)
}

/// glibc's table has entries of two words, and its length in the one before the first.
fn block_of_module(module: u64, pointer: u64, word: ReadWord) -> Result<u64> {
    let table = word(pointer.wrapping_add(8))?;
    let block = match module <= word(table.wrapping_sub(16))? {
        true => word(table.wrapping_add(module.wrapping_mul(16)))?,
        false => 0,
    };
    match block {
        0 | u64::MAX => Err(EvalError::Absent(Absence::NotAllocated)),
        _ => Ok(block),
    }
}

/// The executable's block ends at the thread pointer, but for padding.
pub fn executable_tls_block(executable: &Elf, pointer: u64) -> Option<u64> {
    let segment = executable.segments(elf::PT_TLS).next()?;
    let start = segment.p_vaddr(Le);
    let end = start.checked_add(segment.p_memsz(Le))?;
    pointer.checked_sub(end.checked_next_multiple_of(segment.p_align(Le).max(1))? - start)
}
