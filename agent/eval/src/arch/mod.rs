//! All that depends on the processor: register names, the calling convention and thread-local storage.

mod aarch64;
mod x86_64;

use object::elf::Rela64;
use object::read::elf::Sym;
use object::{LittleEndian as Le, elf};
use whyhang_debuginfo::elf::Elf;
use whyhang_model::debug::{Absence, EvalError};
use whyhang_target::arch::Architecture::{self, Aarch64, X86_64};

use crate::error::{Result, UNSUPPORTED};
use crate::scopes::binary::symbol_table;
use crate::types::Type;

/// Where a function leaves its result. Registers are given by their DWARF numbers.
pub enum ReturnLocation {
    /// In memory, at the address that this register holds.
    Indirect(u16),
    /// In memory, at the address that the function was given. No register need have it still.
    AsPassed,
    Register(u16),
    /// In parts of `bits` each: a register and a byte offset in it, or None for padding.
    Pieces {
        bits: u64,
        parts: Vec<Option<(u16, u64)>>,
    },
}

type ReadWord<'a> = &'a dyn Fn(u64) -> Result<u64>;

/// What the loader has written for a library's own code to find its thread-local variables with.
enum TlsSlot {
    /// The library's number in the thread's table of blocks.
    Module(u64),
    /// From the thread pointer to the variable.
    Offset(u64),
}

pub fn return_location(architecture: Architecture, ty: &Type) -> ReturnLocation {
    match architecture {
        X86_64 => x86_64::return_location(ty),
        Aarch64 => aarch64::return_location(ty),
    }
}

/// Its DWARF number and its type.
pub fn register_named(architecture: Architecture, name: &str) -> Result<(u16, Type)> {
    match architecture {
        X86_64 => x86_64::register_named(name),
        Aarch64 => aarch64::register_named(name),
    }
}

/// Of an instruction that makes a tail call.
pub fn max_jump_bytes(architecture: Architecture) -> u64 {
    match architecture {
        X86_64 => 7,
        Aarch64 => 4,
    }
}

/// `char`, which has a sign only on x86-64.
pub fn plain_character(architecture: Architecture) -> Type {
    match architecture {
        X86_64 => Type::character(),
        Aarch64 => aarch64::character(),
    }
}

/// Where a thread's block of the executable's thread-local variables begins. `pointer` is the
/// thread pointer.
pub fn executable_tls_block(executable: &Elf, pointer: u64) -> Option<u64> {
    let segment = executable.segments(elf::PT_TLS).next()?;
    match executable.architecture() {
        X86_64 => x86_64::executable_tls_block(segment, pointer),
        Aarch64 => aarch64::executable_tls_block(segment, pointer),
    }
}

/// The same for a library.
pub fn library_tls_block(elf: &Elf, bias: u64, pointer: u64, word: ReadWord) -> Result<u64> {
    let (symbols, _) = symbol_table(elf, ".dynsym").unwrap_or_default();
    let tables = [".rela.dyn", ".rela.plt"].map(|name| {
        let bytes = elf.section_bytes(name).unwrap_or_default();
        object::pod::slice_from_all_bytes::<Rela64<Le>>(bytes).unwrap_or_default()
    });
    for relocation in tables.into_iter().flatten() {
        let index = relocation.r_sym(Le, false) as usize;
        let own = symbols
            .get(index)
            .filter(|s| index == 0 || !s.is_undefined(Le));
        let Some(symbol) = own else { continue };
        let address = bias.wrapping_add(relocation.r_offset.get(Le));
        let (slot, table_offset) = match elf.architecture() {
            X86_64 => (x86_64::tls_slot(relocation, address, word)?, 8),
            Aarch64 => (aarch64::tls_slot(relocation, address, word)?, 0),
        };
        match slot {
            Some(TlsSlot::Module(module)) => {
                return block_of_module(module, word(pointer.wrapping_add(table_offset))?, word);
            }
            Some(TlsSlot::Offset(offset)) => {
                let within = (symbol.st_value(Le)).wrapping_add_signed(relocation.r_addend.get(Le));
                return Ok(pointer.wrapping_add(offset).wrapping_sub(within));
            }
            None => {}
        }
    }
    Err(UNSUPPORTED)
}

/// glibc's table has entries of two words, and its length in the one before the first.
fn block_of_module(module: u64, table: u64, word: ReadWord) -> Result<u64> {
    let block = match module <= word(table.wrapping_sub(16))? {
        true => word(table.wrapping_add(module.wrapping_mul(16)))?,
        false => 0,
    };
    match block {
        0 | u64::MAX => Err(EvalError::Absent(Absence::NotAllocated)),
        _ => Ok(block),
    }
}
