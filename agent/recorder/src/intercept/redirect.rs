//! Pointing the MPI library's symbols at the recorder's stubs.
//!
//! The recorder exports no MPI function. If it did, it would outrank a plugin's own stubs, and
//! would seem to have functions that the library lacks. When a library of a known family is loaded,
//! the values of that library's own symbols are changed to the recorder's stubs. So the loader
//! binds each name just as it would have, and only what it binds to that library is recorded.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use super::{local_stubs, runtimes, stubs};
use crate::library::{AbiFamily, MpiSymbol, find_library};
use crate::sys::{DynamicTables, Function};
use crate::{calls, record, sys, tracing};

/// The `_init` of every ordinary library calls this hook of gprof's if it is defined: after all
/// that is being loaded has been relocated, and before that library's constructors. Wrapping
/// `dlopen` would change whose search path it uses.
#[cfg_attr(standalone, unsafe(export_name = "__gmon_start__"))]
#[cfg_attr(not(standalone), allow(dead_code))]
extern "C" fn gmon_start() {
    check_new_libraries();
}

/// Redirects an MPI library that has been loaded since the last call, and hooks the runtimes beside it.
#[inline(never)]
pub fn check_new_libraries() {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let loads = sys::load_count();
    if SEEN.load(Relaxed) == loads {
        return;
    }
    if find_library(|library| library.definition(&["PMPI_Init"])).is_some() {
        // While the program's own libraries start, another thread may be in the midst of `dlopen`.
        sys::await_loader();
        runtimes::hook();
        if record::settings().is_none() {
            find_library(|library| AbiFamily::of(library).map(|_| redirect(library)));
            find_library(|library| is_unknown_mpi(library).then(|| redirect_unknown(library)));
        }
    }
    SEEN.store(loads, Relaxed);
}

fn redirect(library: &DynamicTables) {
    if stubs::intercepted_library().is(library) {
        return;
    }
    // A record with some calls missing would be false, so without all of them none begins.
    if redefine(library).is_some() && rebind(stubs::replacement).is_some() {
        stubs::intercept_init();
        calls::watch_fatal_errors(library);
        if tracing::is_requested()
            && local_stubs::redefine(library).is_some()
            && rebind(local_stubs::replacement).is_some()
        {
            local_stubs::note_connected();
        }
    }
}

fn redefine(library: &DynamicTables) -> Option<()> {
    for symbol in MpiSymbol::all() {
        let name = symbol.name();
        let mut versions = library.definitions(&name);
        let Some(definition) = versions.next() else {
            stubs::connect(symbol, 0);
            continue;
        };
        let stub = stubs::address_of(symbol).filter(|&stub| stub != definition.address)?;
        (definition.is_function && versions.next().is_none()).then_some(())?;
        stubs::connect(symbol, definition.address);
        library.redefine(definition, stub)?;
    }
    Some(())
}

/// Corrects what the loader has bound already. `replacement` is given a name and its target.
fn rebind(replacement: impl Fn(&[u8], usize) -> Option<usize>) -> Option<()> {
    let rebind_in = |tables: DynamicTables| {
        tables.references().try_for_each(|reference| {
            let is_mpi =
                reference.name.starts_with(b"MPI_") || reference.name.starts_with(b"PMPI_");
            match is_mpi.then(|| replacement(reference.name, reference.target)) {
                Some(Some(address)) => tables.rebind(&reference, address),
                _ => Some(()),
            }
        })
    };
    let failed =
        sys::find_module(|_, loaded| DynamicTables::of(loaded).map(rebind_in) == Some(None));
    failed.is_none().then_some(())
}

/// A whole MPI library, and not a tool or a set of stubs.
fn is_unknown_mpi(library: &DynamicTables) -> bool {
    let has = |name| library.definition(&[name]).is_some();
    has("PMPI_Init") && has("PMPI_Comm_get_parent") && AbiFamily::of(library).is_none()
}

type Init = extern "C" fn(usize, usize, usize, usize) -> c_int;

const UNKNOWN_INITS: [(&str, Init); 4] = [
    ("MPI_Init", unknown_init::<0>),
    ("PMPI_Init", unknown_init::<1>),
    ("MPI_Init_thread", unknown_init::<2>),
    ("PMPI_Init_thread", unknown_init::<3>),
];
static UNKNOWN_ORIGINALS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

extern "C" fn unknown_init<const AT: usize>(a: usize, b: usize, c: usize, d: usize) -> c_int {
    calls::allow_agent();
    Function::at(UNKNOWN_ORIGINALS[AT].load(Relaxed)).call([a, b, c, d])
}

/// Such a rank is not recorded, but an agent must still be let in. Only `MPI_Init` comes here,
/// whose arguments are the same in every ABI.
fn redirect_unknown(library: &DynamicTables) {
    for ((name, stub), original) in UNKNOWN_INITS.into_iter().zip(&UNKNOWN_ORIGINALS) {
        let stub = stub as usize;
        let found = library.definition(&[name]);
        if let Some(found) = found.filter(|found| found.is_function && found.address != stub) {
            original.store(found.address, Relaxed);
            library.redefine(found, stub);
            rebind(|other, target| {
                (other == name.as_bytes() && target == found.address).then_some(stub)
            });
        }
    }
}
