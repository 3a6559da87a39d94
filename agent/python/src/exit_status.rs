//! The status with which an interpreter that is shutting down will exit.
//!
//! By the time mpi4py calls `MPI_Finalize`, every Python object is freed. All that is left of a
//! failure is a local variable of the C function that called `Py_FinalizeEx`, in a register or
//! slot that only the compiler knows. So the few instructions after that call are evaluated here.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind::Frame;
use whyhang_target::memory::Memory;

use crate::arch::{self, ValueSink};

/// What the status becomes if `Py_FinalizeEx` fails. It tells its callers from all other code.
const AFTER_FAILURE: u64 = 120;

/// None unless `frame` is waiting for `Py_FinalizeEx`.
///
/// `Py_RunMain` returns the status, after the program's end or an uncaught exception. `Py_Exit`
/// passes it to a function, after `sys.exit`.
pub fn after(
    frame: &Frame,
    space: &AddressSpace,
    memory: &impl Memory,
) -> Option<(ValueSink, i32)> {
    let run = |result| arch::values_after_return(frame, result, space, memory).into_iter();
    (!frame.interrupted).then_some(())?;
    // On its way to being returned, it may pass through the register of a first argument.
    let sinks = run(-1).filter(|&(_, value)| value == AFTER_FAILURE);
    let (sink, _) = sinks.min_by_key(|&(sink, _)| sink != ValueSink::Return)?;
    let (_, status) = run(0).find(|&(it, _)| it == sink)?;
    (status != AFTER_FAILURE).then_some((sink, status as i32))
}
