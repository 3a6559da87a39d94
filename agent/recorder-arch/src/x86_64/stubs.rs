//! The machine code between a call of an MPI function and the dispatcher.

/// The body of a naked function that stands in for the MPI function `$name`. It leaves `$number` in
/// a register for [`enter_body`], and jumps to the address at that index of `$targets`.
#[macro_export]
macro_rules! stub_body {
    ($name:expr, $number:expr, $targets:path) => {
        core::arch::naked_asm!(
            concat!(".hidden ", $name),
            ".cfi_startproc",
            "mov eax, {number}",
            "jmp qword ptr [rip + {targets} + 8 * {number}]",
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
            ".irp word, r9, r8, rcx, rdx, rsi, rdi, rax",
            "push \\word",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "mov edi, eax",
            "lea rsi, [rsp + 8]",
            "call {dispatch}",
            "add rsp, 56",
            ".cfi_adjust_cfa_offset -56",
            "ret",
            ".cfi_endproc",
            dispatch = sym $dispatch,
        )
    };
}

/// A call's arguments as they lie on the stack, once those in registers have been pushed below the
/// return address.
#[repr(C)]
pub struct SavedArguments {
    in_registers: [usize; 6],
    pub return_address: u64,
    /// Only as many as the call has are its own. The rest is its caller's.
    on_stack: [usize; 7],
}

impl SavedArguments {
    #[inline(always)]
    pub fn word(&self, at: usize) -> usize {
        match at {
            0..6 => self.in_registers[at],
            _ => self.on_stack.get(at - 6).copied().unwrap_or(0),
        }
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, word: usize) {
        match at {
            0..6 => self.in_registers[at] = word,
            _ => self
                .on_stack
                .get_mut(at - 6)
                .into_iter()
                .for_each(|own| *own = word),
        }
    }
}
