//! Where a thread keeps a binary's thread-local variables, by the x86-64 ABI.

use object::LittleEndian as Le;
use object::elf::{self, Rela64};
use object::read::elf::{ProgramHeader, Sym};

use crate::fault::{Fault, OPTIMIZED_OUT, Result, not_understood};
use crate::image::{Image, table};
use crate::target::Target;

impl Target<'_> {
    pub fn thread_local(&self, image: &'static Image, offset: u64) -> Result<u64> {
        let pointer = self.context.ok_or(OPTIMIZED_OUT)?.thread_pointer;
        if pointer == 0 {
            return Err(Fault::Absent("not allocated"));
        }
        let block = match self.images().next().is_some_and(|first| first.is(image)) {
            true => below(pointer, image).ok_or_else(not_understood)?,
            false => self.library_block(image, pointer)?,
        };
        Ok(block.wrapping_add(within(image, offset).ok_or_else(not_understood)?))
    }

    /// Reads what the loader wrote for the library's own code to find the block with.
    fn library_block(&self, image: &'static Image, pointer: u64) -> Result<u64> {
        let (elf, bias) = (&image.binary.elf, self.bias(image)?);
        let (symbols, _) = table(elf, ".dynsym").unwrap_or_default();
        let relocations = elf.section_bytes(".rela.dyn").unwrap_or_default();
        let relocations: &[Rela64<Le>] =
            object::pod::slice_from_all_bytes(relocations).unwrap_or_default();
        for relocation in relocations {
            let index = relocation.r_sym(Le, false) as usize;
            let own = symbols
                .get(index)
                .filter(|s| index == 0 || !s.is_undefined(Le));
            let Some(symbol) = own else { continue };
            let slot = || self.word(bias.wrapping_add(relocation.r_offset.get(Le)));
            match relocation.r_type(Le, false) {
                elf::R_X86_64_DTPMOD64 => return self.block_of_module(slot()?, pointer),
                elf::R_X86_64_TPOFF64 => {
                    let within =
                        (symbol.st_value(Le)).wrapping_add_signed(relocation.r_addend.get(Le));
                    return Ok(pointer.wrapping_add(slot()?).wrapping_sub(within));
                }
                _ => {}
            }
        }
        Err(not_understood())
    }

    /// glibc's table has entries of two words, and its length in the one before the first.
    fn block_of_module(&self, module: u64, pointer: u64) -> Result<u64> {
        let table = self.word(pointer.wrapping_add(8))?;
        let block = match module <= self.word(table.wrapping_sub(16))? {
            true => self.word(table.wrapping_add(module.wrapping_mul(16)))?,
            false => 0,
        };
        match block {
            0 | u64::MAX => Err(Fault::Absent("not allocated")),
            _ => Ok(block),
        }
    }
}

/// The executable's block ends at the thread pointer, but for padding.
fn below(pointer: u64, executable: &Image) -> Option<u64> {
    let segment = executable.binary.elf.segments(elf::PT_TLS).next()?;
    let start = segment.p_vaddr(Le);
    let end = start.checked_add(segment.p_memsz(Le))?;
    pointer.checked_sub(end.checked_next_multiple_of(segment.p_align(Le).max(1))? - start)
}

/// With `-gsplit-dwarf`, GCC 12 gives a link-time address in place of the offset.
fn within(image: &Image, offset: u64) -> Option<u64> {
    let segment = image.binary.elf.segments(elf::PT_TLS).next()?;
    let readings = [offset, offset.wrapping_sub(segment.p_vaddr(Le))];
    readings
        .into_iter()
        .find(|&offset| offset < segment.p_memsz(Le))
}
