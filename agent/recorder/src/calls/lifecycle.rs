//! `MPI_Init`, `MPI_Finalize` and `MPI_Abort`.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_abi::layout::{self, MpiObject, RecordHeader, RecordedFailure};

use super::call::MpiCall;
use super::{callbacks, errors, strict};
use crate::containers::{Zeroable, hash_words};
use crate::library::{MpiAbi, MpiLibrary, Query};
use crate::record::{Members, Settings, with_state};
use crate::signals::{failure, runtime_handlers, timers};
use crate::sys::{Arguments, Function};
use crate::{agent, debugger, python, record, sys};

const THREAD_MULTIPLE: i32 = 3;

static HAS_CALLED_INIT: AtomicBool = AtomicBool::new(false);

/// It or `MPI_Session_init`, whether or not recording has begun.
pub fn has_called_init() -> bool {
    HAS_CALLED_INIT.load(Relaxed)
}

/// Before MPI starts, which may go on to allow any tracer, and must not be overridden.
pub fn allow_agent() {
    debugger::await_attach(layout::IN_INIT);
    agent::allow_tracing();
}

/// Runs `MPI_Init`, and begins to record. `intercept_all` makes all other calls reach the
/// dispatcher.
#[cold]
pub fn initialise(
    next: Function,
    arguments: &Arguments,
    library: MpiLibrary,
    intercept_all: fn(),
) -> c_int {
    HAS_CALLED_INIT.store(true, Relaxed);
    allow_agent();
    let handled = runtime_handlers::handled_signals();
    let code = next.forward(arguments);
    if code == 0 && record::settings().is_none() {
        runtime_handlers::note_runtime_signals(handled);
        begin(library, intercept_all);
    }
    code
}

/// A session may allow threads, whatever `MPI_Init` was asked for.
#[cold]
pub fn open_session(next: Function, arguments: &Arguments) -> c_int {
    HAS_CALLED_INIT.store(true, Relaxed);
    record::raise_flag(RecordHeader::THREAD_MULTIPLE);
    next.forward(arguments)
}

fn begin(library: MpiLibrary, intercept_all: fn()) -> Option<()> {
    let abi = MpiAbi::detect(library)?;
    let (rank, size): (i32, i32) = (
        abi.ask(Query::Rank, abi.world)?,
        abi.ask(Query::Size, abi.world)?,
    );
    if abi.ask(Query::ThreadLevel, 0) == Some(THREAD_MULTIPLE) {
        record::raise_flag(RecordHeader::THREAD_MULTIPLE);
    }
    let named = |mut object: MpiObject, name: &[u8]| {
        object
            .name
            .iter_mut()
            .zip(name)
            .for_each(|(to, from)| *to = *from);
        object
    };
    with_state(|state| {
        let world = MpiObject {
            id: 1,
            local_size: size as u32,
            ..MpiObject::ZERO
        };
        state.add_object(abi.world, named(world, b"MPI_COMM_WORLD"))?;
        let own = Members::of(&[&[rank]])?.into_object(hash_words([rank as u64]));
        state.add_object(abi.own, named(own, b"MPI_COMM_SELF"))
    })?;
    let strict = sys::variable(c"WHYHANG_STRICT").is_some();
    record::begin(Settings { abi, strict }, rank, size);
    if strict {
        strict::begin();
    }
    intercept_all();
    callbacks::watch_finalize(&abi);
    if abi.is_open_mpi() {
        errors::watch_fatal_handlers();
    }
    timers::note_all();
    failure::catch_signals();
    python::begin();
    agent::announce();
    Some(())
}

impl MpiCall<'_> {
    pub fn finalize(&mut self) -> c_int {
        record::raise_flag(RecordHeader::FINALIZING);
        agent::announce_finalize();
        let code = self.run();
        // While a session is open, MPICH leaves the callbacks to `MPI_Session_finalize`.
        if callbacks::have_run() {
            record::raise_flag(RecordHeader::FINALIZED | RecordHeader::PAST_CALLBACKS);
        }
        code
    }

    pub fn abort(&mut self) -> c_int {
        failure::hold(RecordedFailure::ABORT, self.arguments.int(1), 0);
        self.run()
    }
}
