//! Where a thread keeps a binary's thread-local variables.

use object::read::elf::ProgramHeader;
use object::{LittleEndian as Le, elf};
use whyhang_model::debug::{Absence, EvalError};

use super::RankState;
use crate::arch;
use crate::error::{OPTIMIZED_OUT, Result, UNSUPPORTED};
use crate::scopes::binary::IndexedBinary;

impl RankState<'_> {
    pub fn thread_local(&self, binary: &'static IndexedBinary, offset: u64) -> Result<u64> {
        let extra = self.context.and_then(|context| context.extra_registers);
        let pointer = extra.ok_or(OPTIMIZED_OUT)?.thread_pointer;
        if pointer == 0 {
            return Err(EvalError::Absent(Absence::NotAllocated));
        }
        let block = match self.binaries().next().is_some_and(|first| first.is(binary)) {
            true => arch::executable_tls_block(&binary.file.elf, pointer).ok_or(UNSUPPORTED)?,
            false => {
                arch::library_tls_block(&binary.file.elf, self.bias(binary)?, pointer, &|at| {
                    self.word(at)
                })?
            }
        };
        Ok(block.wrapping_add(within(binary, offset).ok_or(UNSUPPORTED)?))
    }
}

/// With `-gsplit-dwarf`, GCC 12 gives a link-time address in place of the offset.
fn within(binary: &IndexedBinary, offset: u64) -> Option<u64> {
    let segment = binary.file.elf.segments(elf::PT_TLS).next()?;
    let readings = [offset, offset.wrapping_sub(segment.p_vaddr(Le))];
    readings
        .into_iter()
        .find(|&offset| offset < segment.p_memsz(Le))
}
