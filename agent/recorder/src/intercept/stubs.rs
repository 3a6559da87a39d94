//! The stubs that stand in for the MPI library's functions, and where each of them leads.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Release;

use whyhang_recorder_abi::calls::{CALL_COUNT, CALLS, CallId, CallKind};
use whyhang_recorder_arch as arch;

use super::local_stubs;
use crate::calls;
use crate::library::{AddressTable, MpiLibrary, MpiSymbol};
use crate::sys::{Arguments, Function};

/// Where each stub jumps. Until recording begins, that is straight to the library.
static TARGETS: AddressTable = [const { AtomicUsize::new(0) }; _];

/// The address of a symbol's stub.
pub fn address_of(symbol: MpiSymbol) -> Option<usize> {
    let stub = ENTRIES
        .get(symbol.index())?
        .stubs
        .get(symbol.number() % 4)?;
    Some(*stub as usize)
}

/// The library whose symbols lead to the stubs. A second one is left alone.
pub fn intercepted_library() -> MpiLibrary {
    let profiling_init = ENTRIES[CallId::Init as usize].stubs[1];
    MpiLibrary::with_init_at(profiling_init as usize)
}

/// Makes a symbol's stub lead to the library's function. That is zero if the library lacks it.
pub fn connect(symbol: MpiSymbol, original: usize) {
    symbol.set_original(original);
    symbol.entry_in(&TARGETS).store(original, Release);
}

/// The stub for a reference to `name`, if that is bound to the library's function.
pub fn replacement(name: &[u8], target: usize) -> Option<usize> {
    let is_it = |symbol: &MpiSymbol| {
        let own = symbol.name().into_iter().flat_map(str::bytes);
        symbol.original().address() == target && own.eq(name.iter().copied())
    };
    address_of(MpiSymbol::all().find(is_it).filter(|_| target != 0)?)
}

/// Makes the stubs of `MPI_Init` and `MPI_Session_init` lead to the dispatcher.
pub fn intercept_init() {
    let is_init = |symbol: &MpiSymbol| {
        let (_, kind) = CALLS[symbol.index() % CALL_COUNT];
        matches!(kind, CallKind::Init | CallKind::Session)
    };
    MpiSymbol::all()
        .filter(is_init)
        .for_each(|symbol| intercept(symbol, false));
}

fn intercept_all(is_traced: bool) {
    MpiSymbol::all().for_each(|symbol| intercept(symbol, is_traced));
    if is_traced {
        local_stubs::intercept_all();
    }
}

fn intercept(symbol: MpiSymbol, is_traced: bool) {
    let enter = ENTRIES[symbol.index() % CALL_COUNT].enter[usize::from(is_traced)];
    symbol.entry_in(&TARGETS).store(enter as usize, Release);
}

/// Saves the arguments on the stack, and hands them to the dispatcher for the call `ID`.
#[unsafe(naked)]
extern "C" fn enter<const ID: usize, const IS_TRACED: bool>() {
    arch::enter_body!(dispatch::<ID, IS_TRACED>)
}

extern "C" fn dispatch<const ID: usize, const IS_TRACED: bool>(
    symbol: MpiSymbol,
    arguments: &mut Arguments,
) -> c_int {
    calls::dispatch::<ID, IS_TRACED>(symbol, arguments, initialise)
}

#[cold]
fn initialise(start: calls::Start, next: Function, arguments: &Arguments) -> c_int {
    calls::initialise(start, next, arguments, intercepted_library(), intercept_all)
}

struct Entry {
    /// Without and with tracing.
    enter: [extern "C" fn(); 2],
    /// In the order of their symbols' numbers.
    stubs: &'static [extern "C" fn()],
}

/// It has the function's name for debuggers, but is hidden from the loader.
macro_rules! stub {
    ($call:ident, $name:expr, profiling: $is_profiling:literal, large: $is_large:literal) => {{
        const NUMBER: usize = MpiSymbol::new(CallId::$call, $is_profiling, $is_large).number();
        #[unsafe(naked)]
        #[unsafe(export_name = $name)]
        extern "C" fn stub() {
            arch::stub_body!($name, NUMBER, TARGETS)
        }
        stub
    }};
}

macro_rules! define_entries {
    ($($call:ident $([$large:ident])? = $kind:expr;)*) => {
        static ENTRIES: [Entry; CALL_COUNT] = [$(Entry {
            enter: [
                enter::<{ calls::specialised(CallId::$call) }, false>,
                enter::<{ calls::specialised(CallId::$call) }, true>,
            ],
            stubs: &[
                stub!($call, concat!("MPI_", stringify!($call)), profiling: false, large: false),
                stub!($call, concat!("PMPI_", stringify!($call)), profiling: true, large: false),
                $(
                    stub!($call, concat!("MPI_", stringify!($call), "_", stringify!($large)), profiling: false, large: true),
                    stub!($call, concat!("PMPI_", stringify!($call), "_", stringify!($large)), profiling: true, large: true),
                )?
            ],
        }),*];
    };
}

whyhang_recorder_abi::with_calls!(define_entries);
