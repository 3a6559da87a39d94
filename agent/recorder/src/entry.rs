//! The exported MPI functions, and the way on to the real ones.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::arguments::Arguments;
use crate::calls::{CALLS, COUNT, Id};
use crate::sys;

/// A call's index, and how it was spelt.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Spelling(u32);

impl Spelling {
    const PROFILING: u32 = 1;
    const LARGE: u32 = 2;

    pub fn index(self) -> usize {
        (self.0 >> 2) as usize % COUNT
    }

    pub fn is_large(self) -> bool {
        self.0 & Self::LARGE != 0
    }

    pub fn is_profiling(self) -> bool {
        self.0 & Self::PROFILING != 0
    }

    /// Another call with the same arguments, straight to the library.
    pub fn as_call(self, id: Id) -> Self {
        Self((id as u32) << 2 | self.0 & Self::LARGE | Self::PROFILING)
    }

    pub fn profiling(id: Id) -> Self {
        Self(0).as_call(id)
    }

    /// The next definition after ours.
    pub fn next(self) -> Next {
        static KNOWN: [AtomicUsize; 4 * COUNT] = [const { AtomicUsize::new(0) }; 4 * COUNT];
        let known = &KNOWN[self.0 as usize % KNOWN.len()];
        if known.load(Relaxed) == 0 {
            known.store(self.resolve(), Relaxed);
        }
        Next(known.load(Relaxed))
    }

    /// Whether nothing after us defines the function with these bits.
    pub fn is_surplus(bits: u32) -> bool {
        (bits as usize) < 4 * COUNT && Self(bits).look_up(Self(bits).is_profiling()).is_none()
    }

    fn look_up(self, profiling: bool) -> Option<usize> {
        let prefix = if profiling { "PMPI_" } else { "MPI_" };
        sys::next_symbol(&[
            prefix,
            CALLS[self.index()].0,
            if self.is_large() { "_c" } else { "" },
        ])
    }

    #[cold]
    fn resolve(self) -> usize {
        let (profiling, found) = (self.look_up(true), self.look_up(self.is_profiling()));
        let Some(address) = found else {
            sys::die(b"whyhang: the program calls an MPI function that its library lacks\n")
        };
        let is_tool = profiling.is_some_and(|own| sys::module_of(own) != sys::module_of(address));
        address | if is_tool { Next::TOOL } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Next(usize);

impl Next {
    /// User addresses leave the top bit free.
    const TOOL: usize = 1 << 63;

    /// Another profiling tool comes first. It will call the `PMPI_` spelling, which is ours too.
    pub fn is_tool(self) -> bool {
        self.0 & Self::TOOL != 0
    }

    #[inline(always)]
    pub fn call(self, arguments: &Arguments) -> c_int {
        type W = usize;
        let [a, b, c, d, e, f, g, h, i, j, k, l] = arguments.words;
        // SAFETY: no wrapped call has more than twelve arguments or a floating-point one, and
        // the caller cleans up the stack, so surplus words do no harm.
        unsafe {
            let function: extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W) -> c_int =
                core::mem::transmute(self.0 & !Self::TOOL);
            function(a, b, c, d, e, f, g, h, i, j, k, l)
        }
    }
}

/// Gathers the arguments and the return address into an `Arguments` on the stack.
#[unsafe(naked)]
extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 104",
        ".cfi_adjust_cfa_offset 104",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        ".irp at, 0, 8, 16, 24, 32, 40",
        "mov rdx, [rsp + 112 + \\at]",
        "mov [rsp + 48 + \\at], rdx",
        ".endr",
        "mov rdx, [rsp + 104]",
        "mov [rsp + 96], rdx",
        "mov edi, eax",
        "mov rsi, rsp",
        "call {dispatch}",
        "add rsp, 104",
        ".cfi_adjust_cfa_offset -104",
        "ret",
        ".cfi_endproc",
        dispatch = sym crate::dispatch::dispatch,
    )
}

macro_rules! export {
    ($name:ident, $prefix:literal, $suffix:expr, $bits:expr) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = concat!($prefix, stringify!($name), $suffix))]
            extern "C" fn stub() {
                naked_asm!(
                    ".cfi_startproc",
                    "mov eax, {spelling}",
                    "jmp {enter}",
                    ".cfi_endproc",
                    spelling = const (Id::$name as u32) << 2 | $bits,
                    enter = sym enter,
                )
            }
        };
    };
}

/// C calls `MPI_X`, Fortran bindings and other tools call `PMPI_X`, and mpi4py calls `MPI_X_c`.
macro_rules! export_all {
    ($($name:ident $([$large:ident])? = $kind:expr;)*) => {$(
        export!($name, "MPI_", "", 0);
        export!($name, "PMPI_", "", Spelling::PROFILING);
        $(
            export!($name, "MPI_", concat!("_", stringify!($large)), Spelling::LARGE);
            export!($name, "PMPI_", concat!("_", stringify!($large)), Spelling::LARGE | Spelling::PROFILING);
        )?
    )*};
}

with_calls!(export_all);
