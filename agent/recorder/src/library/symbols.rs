//! The symbols of the recorded MPI functions, and the addresses behind them.
//!
//! C calls `MPI_X`, Fortran bindings and other tools call `PMPI_X`, and mpi4py calls `MPI_X_c`.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS, CallId};

use crate::sys::Function;

/// An address for each symbol, by its number.
pub type AddressTable = [AtomicUsize; 4 * CALL_COUNT];

/// The library's own functions. Zero for one that it lacks.
static ORIGINALS: AddressTable = [const { AtomicUsize::new(0) }; _];
/// What the dispatcher calls: the library, unless `--strict` has to come between.
static NEXT: AddressTable = [const { AtomicUsize::new(0) }; _];

macro_rules! define_twins {
    ($($name:ident $([$large:ident])? = $kind:expr;)*) => {
        static HAS_LARGE_COUNT_TWIN: [bool; CALL_COUNT] = [$(!stringify!($($large)?).is_empty()),*];
    };
}

whyhang_recorder_abi::with_calls!(define_twins);

/// One of the up to four names of a call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MpiSymbol(u32);

impl MpiSymbol {
    const PROFILING: u32 = 1;
    const LARGE: u32 = 2;

    pub const fn new(id: CallId, is_profiling: bool, is_large: bool) -> Self {
        let variant = (is_profiling as u32 * Self::PROFILING) | (is_large as u32 * Self::LARGE);
        Self((id as u32) << 2 | variant)
    }

    pub const fn number(self) -> usize {
        self.0 as usize
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..4 * CALL_COUNT as u32)
            .map(Self)
            .filter(|symbol| !symbol.is_large() || HAS_LARGE_COUNT_TWIN[symbol.index()])
    }

    /// In the table of calls.
    pub fn index(self) -> usize {
        (self.0 >> 2) as usize
    }

    pub fn is_large(self) -> bool {
        self.0 & Self::LARGE != 0
    }

    fn is_profiling(self) -> bool {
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

    /// The `PMPI_` name of a call.
    pub fn profiling(id: CallId) -> Self {
        Self::profiling_at(id as usize)
    }

    /// The profiling name of the call with this index.
    pub fn profiling_at(index: usize) -> Self {
        Self((index as u32) << 2 | Self::PROFILING)
    }

    #[inline(always)]
    pub fn entry_in(self, table: &AddressTable) -> &AtomicUsize {
        table.get(self.number()).unwrap_or(&table[0])
    }

    #[inline(always)]
    pub fn next(self) -> Function {
        Function::at(self.entry_in(&NEXT).load(Relaxed))
    }

    pub fn original(self) -> Function {
        Function::at(self.entry_in(&ORIGINALS).load(Relaxed))
    }

    pub fn set_original(self, address: usize) {
        for table in [&ORIGINALS, &NEXT] {
            self.entry_in(table).store(address, Release);
        }
    }

    /// For all symbols of the call.
    pub fn set_next(id: CallId, next: Function) {
        (Self::all().filter(|symbol| symbol.index() == id as usize))
            .for_each(|symbol| symbol.entry_in(&NEXT).store(next.address(), Relaxed));
    }
}
