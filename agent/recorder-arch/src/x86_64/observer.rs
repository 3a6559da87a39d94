//! The machine code that looks at a call on its way to a function.

/// The body of a naked function that calls `$observe` with `$index` and the
/// [`SavedArguments`](crate::SavedArguments), and then jumps to the address at that index of
/// `$targets`. The function finds its registers and its stack as the caller left them, so it may
/// take any number of arguments, of any type.
#[macro_export]
macro_rules! observer_body {
    ($observe:path, $index:expr, $targets:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            ".irp word, r9, r8, rcx, rdx, rsi, rdi, rax",
            "push \\word",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "lea rsi, [rsp + 8]",
            "sub rsp, 128",
            ".cfi_adjust_cfa_offset 128",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups [rsp + 16 * \\n], xmm\\n",
            ".endr",
            "mov edi, {index}",
            "call {observe}",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
            "movups xmm\\n, [rsp + 16 * \\n]",
            ".endr",
            "add rsp, 128",
            ".cfi_adjust_cfa_offset -128",
            ".irp word, rax, rdi, rsi, rdx, rcx, r8, r9",
            "pop \\word",
            ".cfi_adjust_cfa_offset -8",
            ".endr",
            "jmp qword ptr [rip + {targets} + 8 * {index}]",
            ".cfi_endproc",
            observe = sym $observe,
            index = const $index,
            targets = sym $targets,
        )
    };
}
