//! Thread-local storage, which stable Rust offers only with `std`.
#![allow(unsafe_code)]

core::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl whyhang_own_slot",
    ".hidden whyhang_own_slot",
    "whyhang_own_slot: .zero 16",
    ".popsection",
);

/// Two words that belong to the calling thread, and are zero when it starts.
#[inline(always)]
pub fn thread_local_words() -> *mut [usize; 2] {
    let offset: usize;
    // SAFETY: it only loads where each thread has its copy of the variable above.
    unsafe {
        core::arch::asm!("adrp {0}, :gottprel:whyhang_own_slot",
            "ldr {0}, [{0}, :gottprel_lo12:whyhang_own_slot]",
            out(reg) offset, options(nostack, pure, readonly, preserves_flags));
    }
    thread_pointer().wrapping_add(offset) as _
}

/// It tells a thread from all others that are alive, and is never zero.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let address;
    // SAFETY: it reads a register.
    unsafe {
        core::arch::asm!("mrs {}, tpidr_el0", out(reg) address,
            options(nostack, pure, nomem, preserves_flags));
    }
    address
}
