//! Starting and ending MPI, as a world or in sessions, and `MPI_Abort`.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use whyhang_recorder_abi::layout::{self, MpiObject, RecordHeader, RecordedFailure};
use whyhang_recorder_containers::{Zeroable, hash_words};

use super::call::MpiCall;
use super::{callbacks, errors, strict, traced};
use crate::library::{AbiFamily, MpiAbi, MpiLibrary, Query, world};
use crate::record::{Members, Settings, with_state};
use crate::signals::{failure, runtime_handlers, timers};
use crate::sys::{Arguments, Function, SpinLock};
use crate::{agent, debugger, python, record, sys, tracing};

const ENDED: u32 =
    RecordHeader::FINALIZING | RecordHeader::PAST_CALLBACKS | RecordHeader::FINALIZED;

static HAS_CALLED_INIT: AtomicBool = AtomicBool::new(false);
static HAS_ENDED_ONCE: AtomicBool = AtomicBool::new(false);
/// Threads may open sessions at once, and none may go on before recording has begun. MPI's calls
/// under it are local, and run none of the program's code.
static STARTING: SpinLock<()> = SpinLock::new(());

/// What a call starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    World,
    Session,
}

/// It or `MPI_Session_init`, whether or not recording has begun.
pub fn has_called_init() -> bool {
    HAS_CALLED_INIT.load(Relaxed)
}

/// Whether `MPI_Finalize` or the last `MPI_Session_finalize` has ever been called. The other ranks
/// may then look as if they had ended, and yet be about to open a session.
pub fn has_ended_once() -> bool {
    HAS_ENDED_ONCE.load(Relaxed)
}

/// Before MPI starts, which may go on to allow any tracer, and must not be overridden.
pub fn allow_agent() {
    python::debugging::begin();
    debugger::await_attach(layout::IN_INIT);
    agent::allow_tracing();
}

/// Runs the first call that starts MPI, and begins to record. `intercept_all` makes all other calls
/// reach the dispatcher, and is told whether they are to be traced.
#[cold]
pub fn initialise(
    start: Start,
    next: Function,
    arguments: &Arguments,
    library: MpiLibrary,
    intercept_all: fn(bool),
) -> c_int {
    if !HAS_CALLED_INIT.swap(true, Relaxed) {
        allow_agent();
    }
    let handled = runtime_handlers::handled_signals();
    let code = next.forward(arguments);
    if code == 0 {
        runtime_handlers::note_runtime_signals(handled);
        STARTING.with(|()| match record::settings() {
            Some(settings) => note_start(start, arguments, settings.abi.family)
                .and_then(|()| add_to_record(start, &settings.abi)),
            None => begin(start, arguments, library, intercept_all),
        });
    }
    code
}

fn note_start(start: Start, arguments: &Arguments, family: AbiFamily) -> Option<()> {
    if start == Start::World {
        world::set_has_world(true);
        return Some(());
    }
    // A session may allow threads, whatever `MPI_Init` was asked for.
    record::allow_threads();
    world::add_session(match family {
        AbiFamily::Mpich => arguments.pointer(2).read::<u32>().into(),
        _ => arguments.pointer(2).read(),
    })
}

fn begin(
    start: Start,
    arguments: &Arguments,
    library: MpiLibrary,
    intercept_all: fn(bool),
) -> Option<()> {
    // Once a start has gone unrecorded, so have its messages.
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    (!HAS_TRIED.swap(true, Relaxed)).then_some(())?;
    note_start(start, arguments, library.family()?)?;
    let abi = MpiAbi::detect(library)?;
    let (rank, size) = abi.rank_and_size()?;
    if abi.family == AbiFamily::Standard {
        record::raise_flag(RecordHeader::STANDARD_ABI);
    }
    add_to_record(start, &abi)?;
    let strict = sys::variable(c"WHYHANG_STRICT").is_some();
    record::begin(Settings { abi, strict }, rank, size);
    if strict {
        strict::begin();
    }
    let is_traced = tracing::begin(library).is_some();
    if is_traced {
        traced::add_predefined_communicators(&abi);
    }
    intercept_all(tracing::match_order::begin() || is_traced);
    timers::note_all();
    failure::catch_signals();
    python::begin();
    agent::announce();
    Some(())
}

fn add_to_record(start: Start, abi: &MpiAbi) -> Option<()> {
    if abi.is_open_mpi() {
        errors::watch_fatal_handlers();
    }
    if start == Start::Session {
        return Some(());
    }
    let (rank, size): (i32, i32) = (
        abi.ask(Query::Rank, abi.world)?,
        abi.ask(Query::Size, abi.world)?,
    );
    if abi.ask(Query::ThreadLevel, 0) == Some(abi.thread_multiple()) {
        record::allow_threads();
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
    callbacks::watch_finalize(abi);
    Some(())
}

fn note_ending() {
    HAS_ENDED_ONCE.store(true, Relaxed);
    record::raise_flag(RecordHeader::FINALIZING);
    agent::announce_stage();
}

fn withdraw_ending() {
    if record::has_flag(RecordHeader::FINALIZING) {
        record::lower_flag(ENDED);
        agent::announce_stage();
    }
}

impl MpiCall<'_> {
    /// A call that starts MPI when recording has begun.
    pub fn start_again(&mut self, start: Start) -> c_int {
        // A second `MPI_Init` is an error.
        let is_allowed = start == Start::Session || !world::has_had_world();
        if is_allowed {
            withdraw_ending();
        }
        let handled = runtime_handlers::handled_signals();
        let code = self.run();
        if code == 0 {
            runtime_handlers::note_runtime_signals(handled);
            let noted = STARTING.with(|()| {
                // Another thread may have finalized meanwhile.
                withdraw_ending();
                note_start(start, self.arguments, self.abi.family)?;
                add_to_record(start, self.abi)
            });
            if noted.is_none() {
                record::raise_flag(RecordHeader::INCOMPLETE);
            }
        }
        code
    }

    pub fn finalize(&mut self) -> c_int {
        STARTING.with(|()| match world::has_session() {
            true => HAS_ENDED_ONCE.store(true, Relaxed),
            false => note_ending(),
        });
        let code = self.run();
        world::set_has_world(false);
        // While a session is open, MPICH leaves the callbacks to `MPI_Session_finalize`.
        STARTING.with(|()| {
            if callbacks::have_run() && !world::has_session() {
                record::raise_flag(ENDED);
            }
        });
        code
    }

    /// The rank may open another session, so it never counts as finalized once this has returned.
    pub fn finalize_session(&mut self) -> c_int {
        let was_open = world::remove_session(self.handle_at(0)).is_some();
        if was_open && !world::has_session() && !world::has_world() {
            note_ending();
            // Open MPI's call waits for nobody, so a rank in it will go on.
            if callbacks::have_run() && !self.abi.is_open_mpi() {
                record::raise_flag(RecordHeader::PAST_CALLBACKS);
            }
        }
        self.run()
    }

    pub fn abort(&mut self) -> c_int {
        failure::hold(RecordedFailure::ABORT, self.arguments.int(1), 0);
        self.run()
    }
}
