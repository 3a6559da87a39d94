//! The trace function with which `whyhang debug` stops a rank at Python lines.
//!
//! It is set in `MPI_Init`, since nothing can safely be made to run in a rank later on. It runs none
//! of the user's code, and takes itself out once the agent has detached or died.
#![allow(unsafe_code)]

mod events;
mod text;

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use whyhang_recorder_abi::python::layout::CPythonLayout;
use whyhang_recorder_abi::python::trace_table::MAGIC;

pub use self::events::report_uncaught;
use super::interpreter::{self, PyMethodDef, PyReference, call};
use crate::agent;
use crate::signals::traps;
use crate::sys::{self, Function};

const ARGUMENT_TUPLE: c_int = 1;
/// The clock is read once in so many events.
const EVENTS_PER_LOOK: u32 = 1024;
/// How often the agent is looked for, in nanoseconds.
const AGENT_PERIOD: u64 = 1_000_000_000;

struct TracedInterpreter {
    layout: CPythonLayout,
    line_of_frame: Function,
    pid: i32,
}

static mut INTERPRETER: Option<TracedInterpreter> = None;
static IS_ORPHANED: AtomicBool = AtomicBool::new(false);
static THREAD_HOOK: PyMethodDef =
    PyMethodDef(c"whyhang".as_ptr(), start_in_thread, ARGUMENT_TUPLE, 0);

/// Does nothing unless Python has called `MPI_Init` and holds the GIL, and has no trace function of
/// its own, such as that of pdb or of a coverage tool.
pub fn begin() -> Option<()> {
    (agent::is_debugged() && events::magic() == 0).then_some(())?;
    interpreter::holds_gil()?;
    let traced = TracedInterpreter {
        layout: interpreter::layout()?,
        line_of_frame: Function::at(sys::global_symbol("PyFrame_GetLineNumber")?),
        pid: sys::pid(),
    };
    let own = PyReference::of_sys(c"gettrace").and_then(|it| it.call([]));
    if own.is_some_and(|own| own.is_none()) {
        // SAFETY: it is written once, before any thread has the trace function.
        unsafe { INTERPRETER = Some(traced) };
        trace_new_threads();
        call("PyErr_Clear", []);
        call("PyEval_SetTrace", [trace as *const () as usize]);
        events::set_magic(MAGIC);
    }
    call("PyErr_Clear", []).map(drop)
}

fn trace_new_threads() -> Option<PyReference> {
    // `threading` takes the thread that imports it for the main one.
    (sys::tid() == sys::pid()).then_some(())?;
    let module = PyReference::from_call("PyImport_ImportModule", [c"threading".as_ptr() as usize])?;
    module.get(c"_trace_hook")?.is_none().then_some(())?;
    let hook = PyReference::from_call("PyCFunction_NewEx", [&raw const THREAD_HOOK as usize])?;
    module.get(c"settrace")?.call([hook.0])
}

/// A new thread's trace function, for its first call. It puts the quicker one in its own place.
extern "C" fn start_in_thread(_: usize, arguments: usize) -> usize {
    let function = is_wanted().then_some(trace as *const () as usize);
    call("PyEval_SetTrace", [function.unwrap_or(0)]);
    if let (Some(_), Some(frame @ 1..)) = (function, call("PyTuple_GetItem", [arguments, 0])) {
        trace(0, frame, events::CALL, 0);
    }
    call("PyErr_Clear", []);
    call("Py_BuildValue", [c"".as_ptr() as usize]).unwrap_or(0)
}

extern "C" fn trace(_: usize, frame: usize, event: c_int, argument: usize) -> c_int {
    let python = &raw const INTERPRETER;
    // SAFETY: see `begin`.
    let Some(python) = (unsafe { (*python).as_ref() }) else {
        return 0;
    };
    watch_agent(python);
    match is_wanted() {
        true => events::handle(python, frame, event, argument),
        false => end(),
    }
    0
}

fn is_wanted() -> bool {
    traps::is_debugged() && !IS_ORPHANED.load(Relaxed)
}

/// A killed agent has no chance to say so, and a child of `fork` never had one.
fn watch_agent(python: &TracedInterpreter) {
    static EVENTS: AtomicU32 = AtomicU32::new(0);
    static LAST_LOOK: AtomicU64 = AtomicU64::new(0);
    // A count that threads lose to each other does no harm.
    let count = EVENTS.load(Relaxed).wrapping_add(1);
    EVENTS.store(count, Relaxed);
    if !count.is_multiple_of(EVENTS_PER_LOOK) {
        return;
    }
    let now = sys::nanoseconds();
    if now.wrapping_sub(LAST_LOOK.load(Relaxed)) >= AGENT_PERIOD {
        LAST_LOOK.store(now, Relaxed);
        IS_ORPHANED.fetch_or(sys::pid() != python.pid || agent::is_gate_gone(), Relaxed);
    }
}

/// From 3.12 on, all threads run slowly for as long as one has a trace function.
#[cold]
fn end() {
    events::set_magic(0);
    call("PyEval_SetTraceAllThreads", []).or_else(|| call("PyEval_SetTrace", []));
}
