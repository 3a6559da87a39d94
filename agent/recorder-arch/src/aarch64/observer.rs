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
            "hint #34",
            "sub sp, sp, #224",
            ".cfi_def_cfa_offset 224",
            "stp x29, x30, [sp, #144]",
            ".cfi_offset x29, -80",
            ".cfi_offset x30, -72",
            "add x29, sp, #144",
            "stp q0, q1, [sp]",
            "stp q2, q3, [sp, #32]",
            "stp q4, q5, [sp, #64]",
            "stp q6, q7, [sp, #96]",
            "str x8, [sp, #128]",
            "stp x0, x1, [sp, #160]",
            "stp x2, x3, [sp, #176]",
            "stp x4, x5, [sp, #192]",
            "stp x6, x7, [sp, #208]",
            "mov w0, #{index}",
            "add x1, sp, #152",
            "bl {observe}",
            "ldp q0, q1, [sp]",
            "ldp q2, q3, [sp, #32]",
            "ldp q4, q5, [sp, #64]",
            "ldp q6, q7, [sp, #96]",
            "ldr x8, [sp, #128]",
            "ldp x0, x1, [sp, #160]",
            "ldp x2, x3, [sp, #176]",
            "ldp x4, x5, [sp, #192]",
            "ldp x6, x7, [sp, #208]",
            "ldp x29, x30, [sp, #144]",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "add sp, sp, #224",
            ".cfi_def_cfa_offset 0",
            // Another thread may have only just pointed the caller here.
            "dmb ishld",
            "adrp x16, {targets} + 8 * {index}",
            "ldr x16, [x16, :lo12:{targets} + 8 * {index}]",
            "br x16",
            ".cfi_endproc",
            observe = sym $observe,
            index = const $index,
            targets = sym $targets,
        )
    };
}
