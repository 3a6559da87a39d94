//! aarch64.

/// The body of a naked function of three arguments. It calls `$note` with the first two and its
/// return address, and then jumps to the address in `$original`, so that it leaves no frame.
macro_rules! note_and_jump {
    ($note:path, $original:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            // `bti c`
            "hint #34",
            "stp x29, x30, [sp, #-48]!",
            ".cfi_def_cfa_offset 48",
            ".cfi_offset x29, -48",
            ".cfi_offset x30, -40",
            "mov x29, sp",
            "stp x0, x1, [sp, #16]",
            "str x2, [sp, #32]",
            "mov x2, x30",
            "bl {note}",
            "ldp x0, x1, [sp, #16]",
            "ldr x2, [sp, #32]",
            "ldp x29, x30, [sp], #48",
            ".cfi_restore x29",
            ".cfi_restore x30",
            ".cfi_def_cfa_offset 0",
            // Another thread may have only just pointed the caller here.
            "dmb ishld",
            "adrp x16, {original}",
            "ldr x16, [x16, :lo12:{original}]",
            "br x16",
            ".cfi_endproc",
            note = sym $note,
            original = sym $original,
        )
    };
}

pub(crate) use note_and_jump;
