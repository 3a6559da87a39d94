//! x86-64.

/// The body of a naked function of three arguments. It calls `$note` with the first two and its
/// return address, and then jumps to the address in `$original`, so that it leaves no frame.
macro_rules! note_and_jump {
    ($note:path, $original:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            ".irp word, rdi, rsi, rdx",
            "push \\word",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "mov rdx, [rsp + 24]",
            "call {note}",
            ".irp word, rdx, rsi, rdi",
            "pop \\word",
            ".cfi_adjust_cfa_offset -8",
            ".endr",
            "jmp qword ptr [rip + {original}]",
            ".cfi_endproc",
            note = sym $note,
            original = sym $original,
        )
    };
}

pub(crate) use note_and_jump;
