//! The file, process or lock that a thread waits for outside MPI.
//!
//! All of it is read from `/proc` and from memory. The object itself is never opened.

mod calls;
mod descriptors;
mod file_locks;
mod processes;
mod sockets;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::libc;
use whyhang_debuginfo::unwind::Stack;
use whyhang_model::{CodeAddress, ModuleRole, OutsideWait, Pid, Rank, Snapshot, Trust};
use whyhang_target::arch::syscall::Syscall;
use whyhang_target::process::task::Task;
use whyhang_target::timeout;

use self::calls::BlockingCall;
use super::thread::UnwoundThread;

/// Another process may be stuck in a way that blocks its files in `/proc`.
const TIMEOUT: Duration = Duration::from_secs(1);
/// For how long a reading serves later samples.
const FRESH: Duration = Duration::from_secs(1);
/// In one rank. A server may have thousands of threads that wait.
const MAX_THREADS: usize = 16;

#[derive(Default)]
pub struct OutsideWaitReader {
    waits: BTreeMap<Pid, Reading>,
    /// Each reading that has timed out has left a thread behind.
    has_timed_out: bool,
}

struct Reading {
    call: (Syscall, CodeAddress),
    taken: Instant,
    wait: OutsideWait,
}

impl OutsideWaitReader {
    /// Called for each thread of each sample, once the rank runs again.
    pub fn note(&mut self, thread: &UnwoundThread) {
        let tid = thread.capture.tid;
        let earlier = self.waits.remove(&tid);
        if self.waits.len() < MAX_THREADS || tid == thread.process.pid {
            let reading = self.read(thread, earlier);
            self.waits.extend(reading.map(|reading| (tid, reading)));
        }
    }

    fn read(&mut self, thread: &UnwoundThread, earlier: Option<Reading>) -> Option<Reading> {
        thread.space.live_thread()?;
        let syscall = as_called(thread.capture.call?, thread.stack);
        let call = BlockingCall::of(syscall)?;
        let site = program_site(thread)?;
        // MPI's own sockets and pipes say nothing, but MPI-IO takes locks on the program's files.
        if is_in_mpi(thread.stack) && !matches!(call, BlockingCall::Lock(_)) {
            return None;
        }
        if is_held_by_recorder(thread.stack) {
            return None;
        }
        let is_valid = |it: &Reading| {
            it.call == (syscall, site) && (self.has_timed_out || it.taken.elapsed() < FRESH)
        };
        if let Some(earlier) = earlier.filter(is_valid) {
            return Some(earlier);
        }
        if self.has_timed_out {
            return None;
        }
        let (pid, tid) = (thread.process.pid, thread.capture.tid);
        let task = Task { pid, tid, state: 0 }.refreshed()?;
        let found = timeout::run(TIMEOUT, move || processes::follow(task, call));
        self.has_timed_out = found.is_none();
        let (objects, processes) = found.filter(|(objects, _)| !objects.is_empty())?;
        Some(Reading {
            call: (syscall, site),
            taken: Instant::now(),
            wait: OutsideWait {
                is_main: tid == pid,
                site,
                objects,
                processes,
            },
        })
    }

    pub fn add_to(&self, part: &mut Snapshot, rank: Rank) {
        for reading in self.waits.values() {
            let ranks = part.outside_waits.entry(reading.wait.clone());
            ranks.or_default().insert(rank);
        }
    }
}

/// Once it has been stopped, `poll` goes on as `restart_syscall`, as sleeps do.
fn as_called(call: Syscall, stack: &Stack) -> Syscall {
    /// The C library's functions, down from the one that was called.
    const FRAMES: usize = 4;
    let places = stack.frames.iter().take(FRAMES).flat_map(|it| &it.place);
    let mut names = places
        .filter(|place| place.binary.module.role == ModuleRole::Runtime)
        .filter_map(|place| Some(place.function()?.name));
    match call {
        (libc::SYS_restart_syscall, arguments) if names.any(|name| name.ends_with(b"poll")) => {
            (libc::SYS_ppoll, arguments)
        }
        _ => call,
    }
}

/// None for a runtime's own thread.
fn program_site(thread: &UnwoundThread) -> Option<CodeAddress> {
    let places = thread.stack.frames.iter().flat_map(|frame| &frame.place);
    let mut own = places.filter(|place| {
        matches!(
            place.binary.module.role,
            ModuleRole::Program | ModuleRole::Library
        )
    });
    let python = (thread.sample.frames.iter()).rfind(|frame| frame.trust == Trust::Python);
    (python.map(|frame| frame.address)).or_else(|| Some(own.next()?.address()))
}

fn is_in_mpi(stack: &Stack) -> bool {
    let places = stack.frames.iter().flat_map(|frame| &frame.place);
    let mut modules = places.map(|place| &place.binary.module);
    modules.any(|module| module.role == ModuleRole::Mpi && !module.is_recorder())
}

/// A rank that has failed waits on our own socket.
fn is_held_by_recorder(stack: &Stack) -> bool {
    let places = stack.frames.iter().flat_map(|frame| &frame.place);
    let mut modules = places.map(|place| &place.binary.module);
    let caller = modules.find(|it| it.is_recorder() || it.role != ModuleRole::Runtime);
    caller.is_some_and(|module| module.is_recorder())
}
