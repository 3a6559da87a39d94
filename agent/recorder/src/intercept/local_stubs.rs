//! The stubs for the calls that are intercepted only in a rank that is traced.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use whyhang_recorder_arch as arch;

use crate::calls;
use crate::library::local_calls::{LOCAL_CALL_COUNT, LOCAL_CALLS, LocalCallId, with_local_calls};
use crate::sys::{Arguments, DynamicTables, Function};

/// A symbol's number is four times its call's index, plus these.
const PROFILING: usize = 1;
const LARGE: usize = 2;

type AddressTable = [AtomicUsize; 4 * LOCAL_CALL_COUNT];

static TARGETS: AddressTable = [const { AtomicUsize::new(0) }; _];
static ORIGINALS: AddressTable = [const { AtomicUsize::new(0) }; _];
static ARE_ALL_CONNECTED: AtomicBool = AtomicBool::new(false);

struct Symbol {
    number: usize,
    name: &'static str,
    stub: extern "C" fn(),
}

impl Symbol {
    fn original(&self) -> usize {
        ORIGINALS.get(self.number).map_or(0, |it| it.load(Relaxed))
    }
}

/// Points the library's symbols at the stubs, which lead straight back until `intercept_all`.
pub fn redefine(library: &DynamicTables) -> Option<()> {
    for symbol in SYMBOLS {
        let name = [symbol.name];
        let mut versions = library.definitions(&name);
        let Some(definition) = versions.next() else {
            continue;
        };
        (definition.is_function && versions.next().is_none()).then_some(())?;
        for table in [&ORIGINALS, &TARGETS] {
            table.get(symbol.number)?.store(definition.address, Release);
        }
        library.redefine(definition, symbol.stub as usize)?;
    }
    Some(())
}

/// The stub for a reference to `name`, if that is bound to the library's function.
pub fn replacement(name: &[u8], target: usize) -> Option<usize> {
    let is_it = |symbol: &&Symbol| symbol.original() == target && symbol.name.as_bytes() == name;
    Some(SYMBOLS.iter().find(is_it).filter(|_| target != 0)?.stub as usize)
}

/// The library's function behind the stub at this address.
pub fn original_of(stub: usize) -> Option<usize> {
    Some(
        SYMBOLS
            .iter()
            .find(|it| it.stub as usize == stub)?
            .original(),
    )
}

pub fn note_connected() {
    ARE_ALL_CONNECTED.store(true, Relaxed);
}

/// With only some of these calls, a datatype could be taken for an earlier one with its handle.
pub fn intercept_all() {
    if ARE_ALL_CONNECTED.load(Relaxed) {
        (TARGETS.iter()).for_each(|target| target.store(enter as *const () as usize, Release));
    }
}

#[unsafe(naked)]
extern "C" fn enter() {
    arch::enter_body!(dispatch)
}

extern "C" fn dispatch(number: u32, arguments: &mut Arguments) -> c_int {
    let number = number as usize % ORIGINALS.len();
    let next = Function::at(ORIGINALS[number].load(Relaxed));
    let call = calls::LocalCall {
        index: number / 4,
        kind: LOCAL_CALLS[number / 4].1,
        is_large: number & LARGE != 0,
        arguments,
        next,
    };
    call.trace()
}

macro_rules! symbol {
    ($call:ident, $name:expr, $variant:expr) => {{
        const NUMBER: usize = 4 * LocalCallId::$call as usize + $variant;
        #[unsafe(naked)]
        #[unsafe(export_name = $name)]
        extern "C" fn stub() {
            arch::stub_body!($name, NUMBER, TARGETS)
        }
        Symbol {
            number: NUMBER,
            name: $name,
            stub,
        }
    }};
}

macro_rules! define_symbols {
    ($($call:ident $([$large:ident])? = $kind:expr;)*) => {
        static SYMBOLS: &[Symbol] = &[$(
            symbol!($call, concat!("MPI_", stringify!($call)), 0),
            symbol!($call, concat!("PMPI_", stringify!($call)), PROFILING),
            $(
                symbol!($call, concat!("MPI_", stringify!($call), "_", stringify!($large)), LARGE),
                symbol!($call, concat!("PMPI_", stringify!($call), "_", stringify!($large)), PROFILING + LARGE),
            )?
        )*];
    };
}

with_local_calls!(define_symbols);
