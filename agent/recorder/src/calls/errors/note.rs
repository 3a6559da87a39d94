//! Noting a fatal error, with the call that made it, and holding the rank.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use whyhang_recorder_abi::calls::CallId;
use whyhang_recorder_abi::layout::{MAX_ARGUMENTS, RecordHeader, RecordedError, RecordedFailure};

use crate::calls::lifecycle;
use crate::record::{ThreadSlot, with_state};
use crate::signals::failure;
use crate::sys::Pointer;
use crate::{agent, record, sys};

const NO_ERROR: RecordedError = RecordedError {
    kind: 0,
    code: 0,
    text: 0,
    call: RecordedError::NO_CALL,
    slot: 0,
    arguments: [0; MAX_ARGUMENTS],
    objects: [0; MAX_ARGUMENTS],
};

/// The variables in which launchers give a rank's number and the job's size.
const RANK_VARIABLES: [[&CStr; 2]; 3] = [
    [c"OMPI_COMM_WORLD_RANK", c"OMPI_COMM_WORLD_SIZE"],
    [c"PMI_RANK", c"PMI_SIZE"],
    [c"SLURM_PROCID", c"SLURM_NTASKS"],
];

/// The first error. The rank's failure has its address.
static mut ERROR: RecordedError = NO_ERROR;
static IS_NOTED: AtomicBool = AtomicBool::new(false);
/// The way out passes several observers.
static WAS_HELD: AtomicBool = AtomicBool::new(false);

pub fn hold(kind: u32, code: i32, text: Pointer) {
    if !record::is_rank() || WAS_HELD.load(SeqCst) {
        return;
    }
    let mut error = RecordedError {
        kind,
        code,
        text: text.0 as u64,
        ..NO_ERROR
    };
    describe_call(&mut error);
    // The program's own `MPI_Abort` has been held already. Outside a call, Open MPI's threads
    // abort once the job is being ended.
    let is_outside = kind == RecordedError::OPEN_MPI_ABORT && error.call == RecordedError::NO_CALL;
    if error.call == CallId::Abort as u32 || is_outside {
        return;
    }
    if !IS_NOTED.swap(true, SeqCst) {
        // SAFETY: one thread gets here, once, and only agents read it.
        unsafe { (&raw mut ERROR).write_volatile(error) };
    }
    failure::hold(RecordedFailure::ABORT, code, &raw const ERROR as u64);
    WAS_HELD.store(true, SeqCst);
    whyhang_on_noted_error();
}

/// A debugger has a breakpoint here. See [`RecordedError::HOOK`].
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn whyhang_on_noted_error() {
    // An empty function would be dropped, or share its address with another.
    core::hint::black_box(&raw const ERROR);
}

/// For a call that MPI refuses because it is not running.
pub fn hold_uninitialized(name: Pointer) {
    if record::has_flag(RecordHeader::FINALIZING) {
        hold(RecordedError::AFTER_FINALIZE, 0, name);
    } else if !lifecycle::has_called_init() {
        let (rank, size) = launchers_rank_and_size().unwrap_or((0, 1));
        record::raise_flag(RecordHeader::INCOMPLETE);
        record::identify(rank, size);
        agent::allow_tracing();
        hold(RecordedError::BEFORE_INIT, 0, name);
    }
}

fn launchers_rank_and_size() -> Option<(i32, i32)> {
    let number = |name| str::from_utf8(sys::variable(name)?).ok()?.parse().ok();
    (RANK_VARIABLES.iter()).find_map(|[rank, size]| number(rank).zip(number(size)))
}

/// Adds the innermost recorded call that this thread is in, if there is one.
fn describe_call(error: &mut RecordedError) -> Option<()> {
    let abi = &record::settings().filter(|_| !record::holds_lock())?.abi;
    let mut thread = ThreadSlot::current()?;
    while thread.private().frame != 0
        && let Some(mut nested) = thread.nested()
        && nested.private().frame != 0
    {
        thread = nested;
    }
    // An error handler may have left a call by longjmp, whose frame is gone by now.
    (thread.private().frame > &raw const *error as usize).then_some(())?;
    let arguments = thread.arguments()?;
    error.arguments = core::array::from_fn(|at| arguments.word(at) as u64);
    (error.call, error.slot) = (thread.slot().call, thread.number() - 1);
    with_state(|state| {
        for (id, word) in error.objects.iter_mut().zip(error.arguments) {
            let object = state.object(abi.handle(word as usize));
            *id = object.map_or(0, |object| object.id);
        }
        Some(())
    })
}
