//! The machine code between a call of an MPI function and the dispatcher.

/// The body of a naked function that stands in for the MPI function `$name`. It leaves `$number` in
/// a register for [`enter_body`], and jumps to the address at that index of `$targets`.
#[macro_export]
macro_rules! stub_body {
    ($name:expr, $number:expr, $targets:path) => {
        core::arch::naked_asm!(
            concat!(".hidden ", $name),
            ".cfi_startproc",
            "hint #34",
            "movz w17, #{number}",
            "adrp x16, {targets} + 8 * {number}",
            "ldr x16, [x16, :lo12:{targets} + 8 * {number}]",
            "br x16",
            ".cfi_endproc",
            number = const $number,
            targets = sym $targets,
        )
    };
}

/// The body of a naked function that a stub jumps to. It calls `$dispatch` with the stub's number
/// and a [`SavedArguments`], and returns its result. Agents find the number at its stack pointer.
#[macro_export]
macro_rules! enter_body {
    ($dispatch:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "hint #34",
            "str x17, [sp, #-96]!",
            ".cfi_def_cfa_offset 96",
            "stp x29, x30, [sp, #16]",
            ".cfi_offset x29, -80",
            ".cfi_offset x30, -72",
            "add x29, sp, #16",
            "stp x0, x1, [sp, #32]",
            "stp x2, x3, [sp, #48]",
            "stp x4, x5, [sp, #64]",
            "stp x6, x7, [sp, #80]",
            "mov w0, w17",
            "add x1, sp, #24",
            "bl {dispatch}",
            "ldp x29, x30, [sp, #16]",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "add sp, sp, #96",
            ".cfi_def_cfa_offset 0",
            "ret",
            ".cfi_endproc",
            dispatch = sym $dispatch,
        )
    };
}

/// A call's arguments as they lie on the stack, once the eight in registers have been stored below
/// the others.
#[repr(C)]
pub struct SavedArguments {
    /// It has no signature: a function that ends in a jump takes that off first.
    pub return_address: u64,
    /// Only as many as the call has are its own. The rest is its caller's.
    words: [usize; 13],
}

impl SavedArguments {
    #[inline(always)]
    pub fn word(&self, at: usize) -> usize {
        self.words.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, word: usize) {
        if let Some(own) = self.words.get_mut(at) {
            *own = word;
        }
    }
}
