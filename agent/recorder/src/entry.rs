//! The stubs that stand in for the library's functions, and the way on to the real ones.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS, CallId, CallKind};

use crate::arguments::Arguments;

type Addresses = [AtomicUsize; 4 * CALL_COUNT];

/// The library's own functions, by spelling. Zero for one that it lacks.
static ORIGINALS: Addresses = [const { AtomicUsize::new(0) }; _];
/// Where each stub jumps. Until recording begins, that is straight to the library.
static ROUTES: Addresses = [const { AtomicUsize::new(0) }; _];
/// What the dispatcher calls: the library, unless `--strict` has to come between.
static NEXT: Addresses = [const { AtomicUsize::new(0) }; _];

/// A call's index, and how it was spelt.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Spelling(u32);

impl Spelling {
    const PROFILING: u32 = 1;
    const LARGE: u32 = 2;

    pub fn all() -> impl Iterator<Item = Self> {
        (0..4 * CALL_COUNT as u32)
            .map(Self)
            .filter(|spelling| spelling.stub().is_some())
    }

    pub fn index(self) -> usize {
        (self.0 >> 2) as usize
    }

    pub fn is_large(self) -> bool {
        self.0 & Self::LARGE != 0
    }

    pub fn is_profiling(self) -> bool {
        self.0 & Self::PROFILING != 0
    }

    pub fn name(self) -> [&'static str; 3] {
        [
            if self.is_profiling() { "PMPI_" } else { "MPI_" },
            CALLS[self.index() % CALL_COUNT].0,
            if self.is_large() { "_c" } else { "" },
        ]
    }

    /// Another call with the same arguments.
    pub fn as_call(self, id: CallId) -> Self {
        Self((id as u32) << 2 | self.0 & Self::LARGE | Self::PROFILING)
    }

    pub fn profiling(id: CallId) -> Self {
        Self::at(id as usize)
    }

    /// The profiling name of the call with this index.
    pub fn at(index: usize) -> Self {
        Self((index as u32) << 2 | Self::PROFILING)
    }

    #[inline(always)]
    fn of(self, table: &Addresses) -> &AtomicUsize {
        table.get(self.0 as usize).unwrap_or(&table[0])
    }

    #[inline(always)]
    pub fn next(self) -> Next {
        Next(self.of(&NEXT).load(Relaxed))
    }

    pub fn original(self) -> Next {
        Next(self.of(&ORIGINALS).load(Relaxed))
    }

    pub fn set_original(self, address: usize) {
        for table in [&ORIGINALS, &NEXT, &ROUTES] {
            self.of(table).store(address, Release);
        }
    }

    /// For all spellings of the call.
    pub fn set_next(id: CallId, next: Next) {
        (Self::all().filter(|spelling| spelling.index() == id as usize))
            .for_each(|spelling| spelling.of(&NEXT).store(next.0, Relaxed));
    }

    pub fn stub(self) -> Option<usize> {
        let stub = ENTRIES.get(self.index())?.stubs.get(self.0 as usize % 4)?;
        Some(*stub as usize)
    }

    /// The stub for a reference to `name`, if that is bound to the library's function.
    pub fn replacement(name: &[u8], target: usize) -> Option<usize> {
        let is_it = |spelling: &Self| {
            let own = spelling.name().into_iter().flat_map(str::bytes);
            spelling.original().0 == target && own.eq(name.iter().copied())
        };
        Self::all().find(is_it).filter(|_| target != 0)?.stub()
    }

    /// Makes the stubs of `MPI_Init` and `MPI_Session_init` lead to the dispatcher.
    pub fn divert_init() {
        (Self::all().filter(|spelling| {
            matches!(
                CALLS[spelling.index() % CALL_COUNT].1,
                CallKind::Init | CallKind::Session
            )
        }))
        .for_each(Self::divert);
    }

    pub fn divert_all() {
        Self::all().for_each(Self::divert);
    }

    fn divert(self) {
        let enter = ENTRIES[self.index() % CALL_COUNT].enter;
        self.of(&ROUTES).store(enter as usize, Release);
    }
}

/// An MPI function. None that is called here takes a floating-point argument, and the caller
/// cleans up the stack, so surplus words do no harm.
#[derive(Clone, Copy)]
pub struct Next(usize);

impl Next {
    pub fn at(address: usize) -> Self {
        Self(address)
    }

    pub fn address(self) -> usize {
        self.0
    }

    pub fn exists(self) -> bool {
        self.0 != 0
    }

    pub fn call(self, arguments: &Arguments) -> c_int {
        type W = usize;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m] = core::array::from_fn(|at| arguments.word(at));
        // SAFETY: see the type. `MPI_Rget_accumulate` has the most arguments, thirteen.
        unsafe {
            let function: extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> c_int =
                core::mem::transmute(self.0);
            function(a, b, c, d, e, f, g, h, i, j, k, l, m)
        }
    }

    /// For a call of up to seven arguments.
    #[inline(always)]
    pub fn call_short(self, arguments: &Arguments) -> c_int {
        self.with::<7>(core::array::from_fn(|at| arguments.word(at)))
    }

    #[inline(always)]
    pub fn with<const N: usize>(self, words: [usize; N]) -> c_int {
        self.word_with(words) as c_int
    }

    /// For a function that returns a pointer.
    #[inline(always)]
    pub fn word_with<const N: usize>(self, words: [usize; N]) -> usize {
        type W = usize;
        const { assert!(N <= 7) };
        let at = |index| words.get(index).copied().unwrap_or(0);
        // SAFETY: see the type.
        unsafe {
            let function: extern "C" fn(W, W, W, W, W, W, W) -> W = core::mem::transmute(self.0);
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

struct Entry {
    enter: extern "C" fn(),
    /// In the order of their spellings.
    stubs: &'static [extern "C" fn()],
}

/// It has the function's name for debuggers, but is hidden from the loader.
macro_rules! stub {
    ($name:ident, $prefix:literal, $suffix:expr, $bits:expr) => {{
        const SPELLING: u32 = (CallId::$name as u32) << 2 | $bits;
        #[unsafe(naked)]
        #[unsafe(export_name = concat!($prefix, stringify!($name), $suffix))]
        extern "C" fn stub() {
            naked_asm!(
                concat!(".hidden ", $prefix, stringify!($name), $suffix),
                ".cfi_startproc",
                "mov eax, {spelling}",
                "jmp qword ptr [rip + {routes} + 8 * {spelling}]",
                ".cfi_endproc",
                spelling = const SPELLING,
                routes = sym ROUTES,
            )
        }
        stub
    }};
}

/// C calls `MPI_X`, Fortran bindings and other tools call `PMPI_X`, and mpi4py calls `MPI_X_c`.
macro_rules! define_entries {
    ($($name:ident $([$large:ident])? = $kind:expr;)*) => {
        static ENTRIES: [Entry; CALL_COUNT] = [$(Entry {
            enter: enter::<{ crate::dispatch::specialised(CallId::$name) }>,
            stubs: &[
                stub!($name, "MPI_", "", 0),
                stub!($name, "PMPI_", "", Spelling::PROFILING),
                $(
                    stub!($name, "MPI_", concat!("_", stringify!($large)), Spelling::LARGE),
                    stub!($name, "PMPI_", concat!("_", stringify!($large)), Spelling::LARGE | Spelling::PROFILING),
                )?
            ],
        }),*];
    };
}

whyhang_recorder_abi::with_calls!(define_entries);
