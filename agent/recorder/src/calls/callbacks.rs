//! The program's code that MPI calls back: telling its calls from the library's own, and knowing
//! when `MPI_Finalize` has run the last of it.

use core::ffi::c_int;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use whyhang_recorder_abi::calls::CallId;
use whyhang_recorder_abi::layout::RecordHeader;
use whyhang_recorder_arch as arch;

use crate::library::{MpiAbi, MpiSymbol, Query, world};
use crate::sys::{DynamicTables, LoadedModule, ModuleName};
use crate::{record, sys};

/// How many of our attributes `MPI_Finalize` has yet to delete.
static ATTRIBUTES: AtomicU32 = AtomicU32::new(0);

/// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`, the newest first. So one
/// that is set before the program can set any is deleted after all of its callbacks have returned.
/// MPICH goes on to those of `MPI_COMM_WORLD`; Open MPI waits for all ranks first.
pub fn watch_finalize(abi: &MpiAbi) {
    let communicators = [abi.own, abi.world];
    let watched = &communicators[..if abi.is_open_mpi() { 1 } else { 2 }];
    let (copy, delete) = (never_copy as *const (), note_deleted as *const ());
    let mut key: c_int = 0;
    let words = [copy as usize, delete as usize, &raw mut key as usize, 0];
    if abi.function(Query::CreateKey).call(words) == 0 {
        ATTRIBUTES.store(watched.len() as u32, SeqCst);
        for &communicator in watched {
            (abi.function(Query::SetAttribute)).call([communicator as usize, key as usize, 0]);
        }
        abi.function(Query::FreeKey).call([&raw mut key as usize]);
    }
}

pub fn have_run() -> bool {
    ATTRIBUTES.load(SeqCst) == 0
}

extern "C" fn never_copy(
    _: usize,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    flag: &mut c_int,
) -> c_int {
    *flag = 0;
    0
}

extern "C" fn note_deleted(_: usize, _: c_int, _: usize, _: usize) -> c_int {
    let is_last = ATTRIBUTES.fetch_sub(1, SeqCst) == 1;
    // With an open session, the rank can go on communicating.
    if is_last && record::has_flag(RecordHeader::FINALIZING) && !world::has_session() {
        record::raise_flag(RecordHeader::PAST_CALLBACKS);
    }
    0
}

/// Whether the MPI library itself has called the recorder from this place.
///
/// A callback that ends in an MPI call jumps there, so its return address is in the library too.
/// But the library has then called a pointer, and not one of our functions by its name.
pub fn is_internal_call(return_address: usize) -> bool {
    let init = MpiSymbol::profiling(CallId::Init).original().address();
    let own_code = is_internal_call as *const () as usize;
    let (mut recorder, mut callee, mut has_caller) = (0..0, None, false);
    sys::find_module(|file, loaded| {
        if loaded.contains(own_code) {
            recorder = loaded.span();
        }
        if loaded.contains(return_address) {
            has_caller = true;
            if loaded.contains(init) || is_component(file, loaded) {
                callee = bound_callee(loaded, return_address);
            }
        }
        has_caller && !recorder.is_empty()
    });
    recorder.contains(&return_address) || callee.is_some_and(|it| recorder.contains(&it))
}

/// Whether it is a plugin of Open MPI, or the core that both ABIs of its version 6 share.
///
/// Neither sign is enough: a program's library may have such a name, and Open MPI's Fortran
/// bindings, which make the program's calls, use its internals too.
fn is_component(file: ModuleName, module: &LoadedModule) -> bool {
    let uses_internals =
        |it: DynamicTables| it.references().any(|used| used.name.starts_with(b"opal_"));
    file.is(&["mca_", "libmca_", "libopen_mpi."])
        && DynamicTables::of(module).is_some_and(uses_internals)
}

/// What the loader has bound to the call that ends at `return_address`.
fn bound_callee(module: &LoadedModule, return_address: usize) -> Option<usize> {
    let entry = arch::got_entry_of_call(return_address, |at, code| module.read(at, code))?;
    let mut address = [0; size_of::<usize>()];
    module.read(entry, &mut address)?;
    Some(usize::from_ne_bytes(address))
}
