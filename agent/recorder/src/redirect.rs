//! Getting between the program and its MPI library.
//!
//! The recorder exports no MPI function. If it did, it would outrank a plugin's own stubs, and
//! would seem to have functions that the library lacks. When a library of a known family is loaded,
//! the values of that library's own symbols are changed to the recorder's stubs. So the loader
//! binds each name just as it would have, and only what it binds to that library is recorded.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use whyhang_recorder_abi::calls::CallId;

use crate::abi::Family;
use crate::elf::Tables;
use crate::entry::{Next, Spelling};
use crate::{lifecycle, sys, thread};

/// The `_init` of every ordinary library calls this hook of gprof's if it is defined: after all
/// that is being loaded has been relocated, and before that library's constructors. Wrapping
/// `dlopen` would change whose search path it uses.
#[cfg_attr(standalone, unsafe(export_name = "__gmon_start__"))]
#[cfg_attr(not(standalone), allow(dead_code))]
extern "C" fn gmon_start() {
    on_load();
}

#[inline(never)]
extern "C" fn on_load() {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let loads = sys::loads();
    if SEEN.load(Relaxed) == loads || thread::settings().is_some() {
        return;
    }
    if first_library(|library| library.definition(&["PMPI_Init"])).is_some() {
        // While the program's own libraries start, another thread may be in the midst of `dlopen`.
        sys::await_loader();
        first_library(|library| Family::of(library).map(|_| redirect(library)));
        first_library(|library| is_unknown_mpi(library).then(|| redirect_unknown(library)));
    }
    SEEN.store(loads, Relaxed);
}

/// A program that was linked with `-pg` has that hook for itself.
#[used]
#[cfg_attr(standalone, unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = on_load;

/// What `visit` gives for the first library that it accepts. One thread at a time is in it.
fn first_library<T>(mut visit: impl FnMut(&Tables) -> Option<T>) -> Option<T> {
    let mut found = None;
    sys::find_module(|module, loaded| {
        // A program that has MPI linked into it calls it without the loader.
        let tables = Tables::of(loaded).filter(|_| !module.is_program());
        found = tables.and_then(|tables| visit(&tables));
        found.is_some()
    });
    found
}

/// Calls `visit` with the library whose calls come here. A second one is left alone.
pub fn with_library<T>(visit: impl Fn(&Tables) -> Option<T>) -> Option<T> {
    first_library(|library| is_redirected(library).then(|| visit(library)))?
}

fn is_redirected(library: &Tables) -> bool {
    let found = library.definition(&["PMPI_Init"]);
    found.is_some_and(|found| Some(found.address) == Spelling::profiling(CallId::Init).stub())
}

fn redirect(library: &Tables) {
    if is_redirected(library) {
        return;
    }
    // A record with some calls missing would be false, so without all of them none begins.
    if redefine(library).is_some() && rebind(Spelling::replacement).is_some() {
        Spelling::divert_init();
    }
}

fn redefine(library: &Tables) -> Option<()> {
    for spelling in Spelling::all() {
        let name = spelling.name();
        let mut versions = library.definitions(&name);
        let Some(definition) = versions.next() else {
            spelling.set_original(0);
            continue;
        };
        let stub = spelling.stub().filter(|&stub| stub != definition.address)?;
        (definition.is_function && versions.next().is_none()).then_some(())?;
        spelling.set_original(definition.address);
        library.redefine(definition, stub)?;
    }
    Some(())
}

/// Mends what the loader has bound already. `replacement` is given a name and its target.
fn rebind(replacement: impl Fn(&[u8], usize) -> Option<usize>) -> Option<()> {
    let mend = |tables: Tables| {
        tables.references().try_for_each(|reference| {
            let is_mpi =
                reference.name.starts_with(b"MPI_") || reference.name.starts_with(b"PMPI_");
            match is_mpi.then(|| replacement(reference.name, reference.target)) {
                Some(Some(address)) => tables.rebind(&reference, address),
                _ => Some(()),
            }
        })
    };
    let failed = sys::find_module(|_, loaded| Tables::of(loaded).map(mend) == Some(None));
    failed.is_none().then_some(())
}

/// A whole MPI library, and not a tool or a set of stubs.
fn is_unknown_mpi(library: &Tables) -> bool {
    let has = |name| library.definition(&[name]).is_some();
    has("PMPI_Init") && has("PMPI_Comm_get_parent") && Family::of(library).is_none()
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
    lifecycle::admit_agent();
    Next::at(UNKNOWN_ORIGINALS[AT].load(Relaxed)).with([a, b, c, d])
}

/// Such a rank is not recorded, but an agent must still be let in. Only `MPI_Init` comes here,
/// whose arguments are the same in every ABI.
fn redirect_unknown(library: &Tables) {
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
