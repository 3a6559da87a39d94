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
    let words;
    // SAFETY: it only computes the address of this thread's copy of the variable above.
    unsafe {
        core::arch::asm!("mov {0}, fs:0", "add {0}, [rip + whyhang_own_slot@GOTTPOFF]",
            out(reg) words, options(nostack, pure, readonly));
    }
    words
}

/// It tells a thread from all others that are alive, and is never zero.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let address;
    // SAFETY: every thread's control block begins with its own address.
    unsafe { core::arch::asm!("mov {}, fs:0", out(reg) address, options(nostack, pure, readonly)) };
    address
}
