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
        (self.0 >> 2) as usize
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
    #[inline(always)]
    pub fn next(self) -> Next {
        static KNOWN: [AtomicUsize; 4 * COUNT] = [const { AtomicUsize::new(0) }; 4 * COUNT];
        match KNOWN
            .get(self.0 as usize)
            .map(|known| (known, known.load(Relaxed)))
        {
            Some((_, address @ 1..)) => Next(address),
            unknown => {
                let address = self.resolve();
                unknown.inspect(|(known, _)| known.store(address, Relaxed));
                Next(address)
            }
        }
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

    pub fn call(self, arguments: &Arguments) -> c_int {
        type W = usize;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = core::array::from_fn(|at| arguments.word(at));
        // SAFETY: no wrapped call has more than thirteen arguments or a floating-point one, and
        // the caller cleans up the stack, so surplus words do no harm.
        unsafe {
            let function: extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> c_int =
                core::mem::transmute(self.0 & !Self::TOOL);
            function(a, b, c, d, e, f, g, h, i, j, k, l, m)
        }
    }

    /// For a call of up to seven arguments.
    #[inline(always)]
    pub fn call_short(self, arguments: &Arguments) -> c_int {
        type W = usize;
        let at = |index| arguments.word(index);
        // SAFETY: as above.
        unsafe {
            let function: extern "C" fn(W, W, W, W, W, W, W) -> c_int =
                core::mem::transmute(self.0 & !Self::TOOL);
            function(at(0), at(1), at(2), at(3), at(4), at(5), at(6))
        }
    }
}

/// Makes an `Arguments` on the stack, and hands it to the dispatcher for the call `ID`.
#[unsafe(naked)]
extern "C" fn enter<const ID: usize>() {
    naked_asm!(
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
        dispatch = sym crate::dispatch::dispatch::<ID>,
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
                    enter = sym enter::<{ crate::dispatch::specialised(Id::$name) }>,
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
