//! What the core files of x86-64 processes have of their own.

use nix::libc;
pub use object::elf::EM_X86_64 as ELF_MACHINE;

use super::RawRegisters;

/// No process has memory from here on, unless it asks for five-level paging.
pub(crate) const USER_SPACE_END: u64 = 1 << 47;

/// From `pr_reg` of an `elf_prstatus`, with which `bytes` begins.
pub(crate) fn registers(bytes: &[u8]) -> Option<RawRegisters> {
    let words: &[[u8; 8]; 27] = bytes.as_chunks().0.first_chunk()?;
    let at = |index: i32| u64::from_le_bytes(words[index as usize]);
    Some(RawRegisters {
        r15: at(libc::R15),
        r14: at(libc::R14),
        r13: at(libc::R13),
        r12: at(libc::R12),
        rbp: at(libc::RBP),
        rbx: at(libc::RBX),
        r11: at(libc::R11),
        r10: at(libc::R10),
        r9: at(libc::R9),
        r8: at(libc::R8),
        rax: at(libc::RAX),
        rcx: at(libc::RCX),
        rdx: at(libc::RDX),
        rsi: at(libc::RSI),
        rdi: at(libc::RDI),
        orig_rax: at(libc::ORIG_RAX),
        rip: at(libc::RIP),
        cs: at(libc::CS),
        eflags: at(libc::EFLAGS),
        rsp: at(libc::RSP),
        ss: at(libc::SS),
        fs_base: at(libc::FS_BASE),
        gs_base: at(libc::GS_BASE),
        ds: at(libc::DS),
        es: at(libc::ES),
        fs: at(libc::FS),
        gs: at(libc::GS),
    })
}
