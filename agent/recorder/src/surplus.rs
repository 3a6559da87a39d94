//! Taking back the functions that the recorder exports and the real library lacks.
//!
//! Programs that serve several MPI versions, such as mpi4py's wheels, test a weak reference to
//! `MPI_Send_c` and fall back if it is null. Which library is loaded is known only at `MPI_Init`,
//! so that is when the references are made null again.
#![allow(unsafe_code)]

use crate::entry::Spelling;
use crate::sys::{self, LoadedModule};

const PT_DYNAMIC: u32 = 2;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const DT_HASH: usize = 4;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const R_X86_64_64: u32 = 1;
const R_X86_64_GLOB_DAT: u32 = 6;
const SYS_MPROTECT: i64 = 10;
const PAGE: usize = 4096;

pub fn withdraw() {
    let mut code = 0..0;
    let own = withdraw as *const () as usize;
    sys::find_module(|_, module| {
        code = module
            .segment_with(own)
            .map_or(0..0, |segment| module.range(segment));
        !code.is_empty()
    });
    // Each exported stub begins with `mov eax, SPELLING`.
    let is_surplus = |address: usize| {
        // SAFETY: the bytes lie in our own code.
        let start = || unsafe { (address as *const [u8; 5]).read() };
        code.contains(&address)
            && matches!(start(), [0xb8, a, b, c, d] if Spelling::is_surplus(u32::from_le_bytes([a, b, c, d])))
    };
    let mut surplus = crate::store::Array::<u64>::EMPTY;
    let mut symbols = None;
    sys::find_module(|_, module| {
        symbols = module.segment_with(own).and_then(|_| {
            Some((
                module.bias,
                pointer(module, DT_SYMTAB)?,
                pointer(module, DT_HASH)?,
            ))
        });
        symbols.is_some()
    });
    let Some((bias, table, hash)) = symbols else {
        return;
    };
    // SAFETY: the second word of the hash table counts the symbols; a symbol's value is at 8.
    let values = unsafe {
        (0..(hash as *const u32).add(1).read() as usize)
            .map(|index| (table + 24 * index + 8) as *mut usize)
    };
    for value in values {
        // SAFETY: as above.
        let address = bias + unsafe { value.read() };
        if is_surplus(address) && surplus.push(address as u64).is_some() {
            // The loader passes over a symbol without a value, for all that is loaded from now on.
            clear(value, true);
        }
    }

    sys::find_module(|_, module| {
        let (Some(table), Some(size)) = (pointer(module, DT_RELA), dynamic(module, DT_RELASZ))
        else {
            return surplus.is_empty();
        };
        // SAFETY: the loader has just worked through this very table.
        let relocations =
            unsafe { core::slice::from_raw_parts(table as *const [usize; 3], size / 24) };
        let protected = module
            .segments()
            .iter()
            .find(|segment| segment.kind == PT_GNU_RELRO);
        let protected = protected.map_or(0..0, |segment| module.range(segment));
        for &[offset, info, _] in relocations {
            let slot = module.bias.wrapping_add(offset);
            // SAFETY: the loader has written a word there.
            let target = || unsafe { (slot as *const usize).read_unaligned() };
            if matches!(info as u32, R_X86_64_64 | R_X86_64_GLOB_DAT)
                && code.contains(&target())
                && surplus.contains(&(target() as u64))
            {
                clear(
                    slot as *mut usize,
                    (protected.start..protected.end & !(PAGE - 1)).contains(&slot),
                );
            }
        }
        false
    });
}

fn dynamic(module: &LoadedModule, tag: usize) -> Option<usize> {
    let range = module.range(
        module
            .segments()
            .iter()
            .find(|segment| segment.kind == PT_DYNAMIC)?,
    );
    // SAFETY: the dynamic section is loaded, and is pairs of words.
    let entries =
        unsafe { core::slice::from_raw_parts(range.start as *const [usize; 2], range.len() / 16) };
    Some(
        entries
            .iter()
            .take_while(|entry| entry[0] != 0)
            .find(|entry| entry[0] == tag)?[1],
    )
}

/// glibc relocates these entries in place, but not in the vDSO.
fn pointer(module: &LoadedModule, tag: usize) -> Option<usize> {
    dynamic(module, tag).filter(|&address| module.segment_with(address).is_some())
}

fn clear(word: *mut usize, is_read_only: bool) {
    // SAFETY: the page holds tables and no code, and is left as readable as it was.
    unsafe {
        let protect = |access| {
            sys::syscall(SYS_MPROTECT, [word as usize & !(PAGE - 1), PAGE, access, 0]) == 0
        };
        if !is_read_only || protect(3) {
            word.write_unaligned(0);
            let _ = is_read_only && protect(1);
        }
    }
}
