//! Handles of their own for the requests that are complete from the start.
//!
//! Libraries give all such requests the same handle, so a wait would not tell which it is for. The
//! program gets a generalised request that is complete, and the library gets the shared handle back
//! whenever it is used. So a stand-in is never consumed while the trace lasts, and serves again.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_abi::calls::CallId;
use whyhang_trace::TraceState;

use super::{stop, with_tracer};
use crate::library::{MpiLibrary, MpiSymbol};
use crate::record;
use crate::sys::{Function, Pointer};

/// MPICH has room for a few hundred thousand requests, which are the program's first.
const MAX_STAND_INS: usize = 1 << 15;

static START: AtomicUsize = AtomicUsize::new(0);
static COMPLETE: AtomicUsize = AtomicUsize::new(0);
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// How many the recorder itself is about to free.
static BEING_FREED: AtomicUsize = AtomicUsize::new(0);

pub(super) fn begin(library: MpiLibrary) -> Option<()> {
    START.store(library.function("Grequest_start")?.address(), Relaxed);
    COMPLETE.store(library.function("Grequest_complete")?.address(), Relaxed);
    Some(())
}

/// Calls MPI.
#[cold]
pub fn make() -> Option<u64> {
    (COUNT.load(Relaxed) < MAX_STAND_INS).then_some(())?;
    let callbacks = [query as *const (), free as *const (), cancel as *const ()];
    let ([query, free, cancel], mut handle) = (callbacks.map(|it| it as usize), 0usize);
    let words = [query, free, cancel, 0, &raw mut handle as usize];
    (Function::at(START.load(Relaxed)).call(words) == 0).then_some(())?;
    COUNT.fetch_add(1, Relaxed);
    (Function::at(COMPLETE.load(Relaxed)).call([handle]) == 0).then_some(handle as u64)
}

/// Before MPI ends, since some builds list what is left.
#[cold]
pub fn free_idle() {
    let free = MpiSymbol::profiling(CallId::Request_free).original();
    while let Some(Some(mut handle)) = with_tracer(|it| Some(it.requests.remove_idle_stand_in())) {
        BEING_FREED.fetch_add(1, Relaxed);
        free.call([&raw mut handle as usize]);
    }
}

/// Once the trace has ended, the library itself completes them. Only the status of a receive from
/// `MPI_PROC_NULL` has a meaning.
extern "C" fn query(_: usize, status: usize) -> c_int {
    if let Some(settings) = record::settings() {
        settings.abi.set_null_status(Pointer(status));
    }
    0
}

extern "C" fn free(_: usize) -> c_int {
    COUNT.fetch_sub(1, Relaxed);
    let expected = BEING_FREED.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    // It has got to the library past the recorder, and must not be handed out again.
    if expected.is_err() {
        stop(TraceState::Interrupted);
    }
    0
}

extern "C" fn cancel(_: usize, _: c_int) -> c_int {
    0
}
