//! The functions that an MPI library calls on its way to ending the job.
//!
//! Open MPI exports its fatal handlers. MPICH's are hidden, and it has asked the launcher to kill
//! the job by the time that it exits. But first it prints a message, which it does for no other
//! reason.
#![allow(unsafe_code)]

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use whyhang_recorder_abi::layout::RecordedError;
use whyhang_recorder_arch as arch;

use super::note;
use crate::library::{Implementation, find_library};
use crate::sys;
use crate::sys::{Arguments, DynamicTables, Pointer};

#[derive(Clone, Copy)]
enum Role {
    /// It takes the addresses of an object and of an error code, and the call's name.
    FatalHandler,
    Abort,
    /// Its first argument is a text.
    Puts,
    /// It has a format at this position.
    Printf(usize),
}

macro_rules! observed {
    ($($index:literal $name:literal $role:expr;)*) => {
        [$(($name, $role, observer::<$index>)),*]
    };
}

static OBSERVED: [(&str, Role, extern "C" fn()); 11] = observed! {
    0 "ompi_mpi_errors_are_fatal_comm_handler" Role::FatalHandler;
    1 "ompi_mpi_errors_are_fatal_win_handler" Role::FatalHandler;
    2 "ompi_mpi_errors_are_fatal_file_handler" Role::FatalHandler;
    3 "ompi_mpi_errors_are_fatal_instance_handler" Role::FatalHandler;
    4 "ompi_mpi_errors_abort_comm_handler" Role::FatalHandler;
    5 "ompi_mpi_errors_abort_win_handler" Role::FatalHandler;
    6 "ompi_mpi_errors_abort_file_handler" Role::FatalHandler;
    7 "ompi_mpi_abort" Role::Abort;
    8 "fputs" Role::Puts;
    9 "fprintf" Role::Printf(1);
    10 "__fprintf_chk" Role::Printf(2);
};

/// Where each observer goes on.
static ORIGINALS: [AtomicUsize; 11] = [const { AtomicUsize::new(0) }; _];

const NOT_INITIALIZED: &str = "Attempting to use an MPI routine (%s)";

/// Open MPI pads its predefined error handlers to far more than this.
const HANDLER_WORDS: usize = 32;

/// Called once the library has been loaded. Only its own calls are observed.
pub fn watch_fatal_errors(library: &DynamicTables) {
    let is_open_mpi = Implementation::of(library) == Implementation::OpenMpi;
    let has_handlers = |it: &DynamicTables| it.definition(&[OBSERVED[0].0]).is_some();
    if is_open_mpi && !has_handlers(library) {
        // From version 6 on, they are in a file of their own.
        find_library(|core| has_handlers(core).then(|| observe(core, true)));
    } else {
        observe(library, is_open_mpi);
    }
}

fn observe(library: &DynamicTables, is_open_mpi: bool) {
    for (&(name, role, observer), original) in OBSERVED.iter().zip(&ORIGINALS) {
        if is_open_mpi != matches!(role, Role::FatalHandler | Role::Abort) {
            continue;
        }
        // The library's references may not have been bound yet.
        let own = library.definition(&[name]).map(|found| found.address);
        if let Some(function) = own.or_else(|| sys::global_symbol(name)) {
            original.store(function, SeqCst);
            for reference in library.references().filter(|it| it.name == name.as_bytes()) {
                library.rebind(&reference, observer as usize);
            }
        }
    }
}

/// Called after `MPI_Init`. An Open MPI that was linked with `-Bsymbolic-functions`, as Ubuntu's
/// is, has filled in its handlers without any reference that could be changed.
pub fn watch_fatal_handlers() {
    let handlers = ["ompi_mpi_errors_are_fatal", "ompi_mpi_errors_abort"];
    for handler in handlers.into_iter().filter_map(sys::global_symbol) {
        for field in (0..HANDLER_WORDS).map(|at| Pointer(handler).add(at * size_of::<usize>())) {
            let function: usize = field.read();
            let mut all = OBSERVED.iter().zip(&ORIGINALS);
            let found = all.find(|(_, original)| original.load(SeqCst) == function);
            if let Some((&(.., observer), _)) = found.filter(|_| function != 0) {
                field.write(observer as usize);
            }
        }
    }
}

#[unsafe(naked)]
extern "C" fn observer<const INDEX: usize>() {
    arch::observer_body!(whyhang_on_error, INDEX, ORIGINALS)
}

/// Agents know it by name, and show the stack without it and its observer.
#[unsafe(no_mangle)]
extern "C" fn whyhang_on_error(index: usize, arguments: &Arguments) {
    match OBSERVED.get(index).map(|entry| entry.1) {
        Some(Role::FatalHandler) => match arguments.pointer(1) {
            Pointer(0) => note::hold_uninitialized(arguments.pointer(2)),
            code => note::hold(
                RecordedError::OPEN_MPI_HANDLER,
                code.read(),
                arguments.pointer(2),
            ),
        },
        Some(Role::Abort) => note::hold(RecordedError::OPEN_MPI_ABORT, 0, Pointer(0)),
        Some(Role::Puts) => observe_message(arguments.pointer(0)),
        Some(Role::Printf(at)) => {
            let (format, first) = (arguments.pointer(at), arguments.pointer(at + 1));
            if starts_with(format, "%s") {
                observe_message(first);
            } else if starts_with(format, NOT_INITIALIZED) {
                note::hold_uninitialized(first);
            }
        }
        None => {}
    }
}

fn observe_message(text: Pointer) {
    if RecordedError::MPICH_MESSAGES
        .iter()
        .any(|start| starts_with(text, start))
    {
        note::hold(RecordedError::MPICH_MESSAGE, 0, text);
    }
}

/// It reads no further than the end of the C string.
fn starts_with(text: Pointer, start: &str) -> bool {
    (start.bytes().enumerate()).all(|(at, byte)| text.add(at).read::<u8>() == byte)
}
