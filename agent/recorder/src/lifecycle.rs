//! `MPI_Init`, `MPI_Finalize` and `MPI_Abort`.

use core::ffi::c_int;

use whyhang_recorder_abi::layout::{MpiObject, RecordHeader, RecordedFailure};

use crate::abi::{Abi, Ask};
use crate::arguments::Arguments;
use crate::collectives::{Members, mix};
use crate::dispatch::Call;
use crate::entry::{Next, Spelling};
use crate::store::Zeroable;
use crate::thread::{self, Settings, with_state};
use crate::{callbacks, failure, python, sys, timers, watcher};

const THREAD_MULTIPLE: i32 = 3;

/// Before MPI starts, which may go on to allow any tracer, and must have the last word.
pub fn admit_agent() {
    watcher::await_debugger(0);
    watcher::allow_tracing();
}

#[cold]
pub fn initialise(next: Next, arguments: &Arguments) -> c_int {
    admit_agent();
    let handled = timers::handled_signals();
    let code = next.call(arguments);
    if code == 0 && thread::settings().is_none() {
        timers::note_runtime_signals(handled);
        begin();
    }
    code
}

/// A session may allow threads, whatever `MPI_Init` was asked for.
#[cold]
pub fn open_session(next: Next, arguments: &Arguments) -> c_int {
    thread::raise_flag(RecordHeader::THREAD_MULTIPLE);
    next.call(arguments)
}

fn begin() -> Option<()> {
    let abi = Abi::detect()?;
    let (rank, size): (i32, i32) = (
        abi.ask(Ask::Rank, abi.world)?,
        abi.ask(Ask::Size, abi.world)?,
    );
    if abi.ask(Ask::ThreadLevel, 0) == Some(THREAD_MULTIPLE) {
        thread::raise_flag(RecordHeader::THREAD_MULTIPLE);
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
        let own = Members::of(&[&[rank]])?.into_object(mix([rank as u64]));
        state.add_object(abi.own, named(own, b"MPI_COMM_SELF"))
    })?;
    let strict = sys::variable(c"WHYHANG_STRICT").is_some();
    thread::begin(Settings { abi, strict }, rank, size);
    if strict {
        crate::strict::begin();
    }
    Spelling::divert_all();
    callbacks::watch_finalize(&abi);
    timers::note_all();
    failure::catch_signals();
    python::begin();
    watcher::announce();
    Some(())
}

impl Call<'_> {
    pub fn finalize(&mut self) -> c_int {
        thread::raise_flag(RecordHeader::FINALIZING);
        watcher::announce_finalize();
        let code = self.run();
        // While a session is open, MPICH leaves the callbacks to `MPI_Session_finalize`.
        if callbacks::have_run() {
            thread::raise_flag(RecordHeader::FINALIZED | RecordHeader::PAST_CALLBACKS);
        }
        code
    }

    pub fn abort(&mut self) -> c_int {
        failure::hold(RecordedFailure::ABORT, self.arguments.int(1), 0);
        self.run()
    }
}
