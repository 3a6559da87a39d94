//! The Python frames of a rank.
//!
//! The lists of threads and frames are walked while the rank is held, so that they fit its native
//! stacks. Names and lines do not change, and are read afterwards.

mod code;
mod ending;
mod exceptions;
mod exit_status;
mod indirect_calls;
mod interpreter;
mod objects;
mod poll_loop;
mod sites;
mod threads;
mod variables;
mod weave;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use nix::libc;
use nix::time::{ClockId, clock_gettime};
use whyhang_debuginfo::address_space::{AddressSpace, ProcessMemory};
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::symbols::scripts::ScriptLocation;
use whyhang_debuginfo::unwind::Stack;
use whyhang_model::{Frame, Gap, Gil, ModuleId, ModuleRole, Pid, Python, Trust};
use whyhang_protocol::RankProcess;
use whyhang_target::memory::{Backed, Copies, Memory};
use whyhang_target::process::capture::Capture;
use whyhang_target::sync::lock;

use self::code::Codes;
pub use self::indirect_calls::name_indirect_calls;
use self::interpreter::Interpreter;
use self::objects::Objects;
pub use self::sites::recorded_line;
use self::threads::{RawFrame, ThreadState, Threads};
use self::weave::Native;
use crate::sampling::observation::{Contents, Observation, StackDefect};

/// Variables are compared in this many frames at each end of a stack.
const COMPARED_FRAMES: usize = 16;
/// A loop may nap in a function of its own.
const NAP_DEPTH: usize = 2;

pub struct PythonReader {
    process: RankProcess,
    /// None while no Python is known to be there.
    interpreter: Option<Result<Arc<Interpreter>, (ModuleId, Gap)>>,
    /// Where the tracer leaves what it has read.
    mailbox: Arc<Mutex<Option<Threads>>>,
    threads: Option<Threads>,
    /// Threads that were not stopped, and ran Python while they were read.
    unsteady: Vec<Pid>,
    codes: Codes,
}

/// What is to be read while the rank is held.
pub struct PythonPlan {
    interpreter: Arc<Interpreter>,
    space: AddressSpace,
    mailbox: Arc<Mutex<Option<Threads>>>,
}

impl PythonPlan {
    pub fn carry_out(self) {
        let threads = Threads::read(&self.interpreter, &self.space.memory);
        *lock(&self.mailbox) = threads;
    }
}

impl PythonReader {
    pub fn new(process: RankProcess) -> Self {
        Self {
            process,
            interpreter: None,
            mailbox: Arc::default(),
            threads: None,
            unsteady: Vec::new(),
            codes: Codes::default(),
        }
    }

    /// An interpreter that cannot be read is missed only if one of these frames is in it.
    pub fn gap<'a>(&self, mut frames: impl Iterator<Item = &'a Frame>) -> Option<&Gap> {
        let (module, gap) = self.interpreter.as_ref()?.as_ref().err()?;
        (frames.any(|frame| frame.address.module == *module)).then_some(gap)
    }

    fn known(&self) -> Option<Arc<Interpreter>> {
        self.interpreter.as_ref()?.as_ref().ok().cloned()
    }

    fn find(&mut self, space: &AddressSpace) -> Option<Arc<Interpreter>> {
        if self.interpreter.is_none() {
            self.interpreter = Some(Interpreter::find(space)?.map(Arc::new));
            let live = space.live_thread();
            self.codes.home = Arc::new(ScriptLocation {
                site: self.known()?.binary.site.clone(),
                folder: live.map_or_else(Default::default, |tid| format!("/proc/{tid}/cwd").into()),
                unchanged_since: match &space.memory {
                    ProcessMemory::Live(_) => start_of(self.process),
                    ProcessMemory::Core(core) => core.written(),
                },
            });
        }
        self.known()
    }

    /// Opens no file of a rank whose files do not look like Python's. One that has it linked in
    /// is found out after its first hold.
    pub fn plan(&mut self, space: &AddressSpace) -> Option<PythonPlan> {
        let is_likely = self.interpreter.is_some() || Interpreter::is_likely(space);
        self.mailbox = Arc::default();
        Some(PythonPlan {
            interpreter: is_likely.then(|| self.find(space))??,
            space: space.clone(),
            mailbox: Arc::clone(&self.mailbox),
        })
    }

    pub fn look_at_still(&mut self, space: &AddressSpace) {
        self.threads = (self.find(space)).and_then(|found| Threads::read(&found, &space.memory));
    }

    /// `unstopped` were copied since the hold. Their Python frames count if they are still the same.
    pub fn after_hold(&mut self, space: &AddressSpace, unstopped: &[Capture]) {
        self.threads = lock(&self.mailbox).take();
        self.unsteady.clear();
        let (Some(interpreter), Some(before)) = (self.find(space), &self.threads) else {
            return;
        };
        for state in &before.0 {
            if unstopped.iter().any(|capture| capture.tid == state.tid)
                && !state.is_unchanged(&interpreter, &space.memory)
            {
                self.unsteady.push(state.tid);
            }
        }
    }

    /// Adds a thread's Python frames to what was seen of its native ones.
    pub fn add_to(
        &mut self,
        seen: &mut Observation,
        thread: (&Stack, &Capture, &impl Memory),
        space: &AddressSpace,
        wanted: &mut SymbolRequests,
    ) {
        let Some(interpreter) = self.known() else {
            return;
        };
        let binary = interpreter.binary.id;
        let may_run_python = seen.frames.iter().any(|f| f.address.module == binary);
        let nothing = Copies::default();
        let heap = Backed::new(&nothing, &space.memory);
        let objects = interpreter.objects(&heap);
        if self.weave(seen, thread, &objects, space, wanted).is_none() && may_run_python {
            seen.flaw =
                (seen.flaw.filter(|flaw| flaw.is_cut())).or(Some(StackDefect::PythonUnsteady));
        }
    }

    fn weave(
        &mut self,
        seen: &mut Observation,
        (stack, capture, stack_memory): (&Stack, &Capture, &impl Memory),
        objects: &Objects<impl Memory>,
        space: &AddressSpace,
        wanted: &mut SymbolRequests,
    ) -> Option<()> {
        let threads = (self.threads.as_ref()).filter(|_| !self.unsteady.contains(&capture.tid))?;
        let native = Native::new(stack, objects.interpreter);
        let states = native.states(threads, (capture.tid, self.process.pid), space);
        let mut raw = Vec::new();
        for state in &states {
            raw.extend(state.frames.as_ref()?.iter().rev());
        }
        if raw.is_empty() && (0..native.frames.len()).any(|index| native.evaluates(index)) {
            return None;
        }
        let places = native.places(&raw, objects.interpreter, stack_memory)?;
        let lines = raw.iter().map(|frame| self.codes.line(objects, frame));
        let lines = lines.collect::<Option<Vec<_>>>()?;

        let is_compared = !seen.contents.is_empty();
        let contents = |index: usize| {
            let is_innermost = index + 1 == raw.len();
            let is_near_an_end = index.min(raw.len() - 1 - index) < COMPARED_FRAMES;
            let with_globals = is_innermost || ending::is_entry(&lines[index]);
            let digests =
                (is_compared && is_near_an_end).then(|| objects.digests(&raw[index], with_globals));
            let (own, shared) = digests.flatten().unzip();
            let interrupted = is_innermost && places[index] == native.frames.len();
            Contents::of_python(interrupted, own, shared)
        };
        let woven = (0..raw.len()).map(|at| (places[at], lines[at].clone(), contents(at)));
        let mut woven = Vec::from_iter(woven);
        if is_compared && naps(stack) {
            let polls = |frame: &RawFrame| objects.polls(frame) == Some(true);
            seen.naps_between_polls |= raw.iter().rev().take(NAP_DEPTH).any(polls);
        }

        let mut python = Python {
            gil: states.iter().filter_map(|state| gil(state, capture)).max(),
            ..Python::default()
        };
        let state = states.first().map(|state| state.interpreter);
        let is_past_program =
            capture.tid == self.process.pid && !lines.first().is_some_and(ending::is_entry);
        if is_past_program
            && let Some(failure) = ending::failure(&native, state, objects, &mut self.codes, space)
        {
            let place = failure.place.min(*places.first().unwrap_or(&usize::MAX));
            let lines = failure.lines.into_iter();
            woven.splice(..0, lines.map(|line| (place, line, Contents::default())));
            python.ending = Some(Box::new(failure.ending));
        } else if !lines.is_empty() {
            let codes = &mut self.codes;
            let own = states.iter().rev().find_map(|state| {
                let exception = objects.exception(state.handled?, codes)?;
                // The rank runs again, and may have freed it.
                let now = objects
                    .interpreter
                    .objects(&space.memory)
                    .handled(state.address);
                (now == state.handled).then_some(exception)
            });
            let hooked = || {
                let state = state.filter(|_| is_past_program)?;
                ending::hooked(&native, state, objects, codes, space)
            };
            python.handled = own.or_else(hooked).map(|it| Box::new(it.into_handled()));
        }
        seen.python = Some(python).filter(|python| *python != Python::default());
        let frames = woven.into_iter().map(|(place, line, contents)| {
            let (address, trust) = (wanted.add_line(line), Trust::Python);
            (place, Frame { address, trust }, contents)
        });
        seen.interleave(frames.collect());
        Some(())
    }
}

fn gil(state: &ThreadState, capture: &Capture) -> Option<Gil> {
    let lock = state.lock.as_ref()?;
    // A wait with a timeout goes on as `restart_syscall` once it has been stopped.
    let waits = |(number, [address, ..]): (i64, [u64; 6])| {
        matches!(number, libc::SYS_futex | libc::SYS_restart_syscall)
            && lock.condition.contains(&address)
    };
    Some(match lock.is_held {
        true => Gil::Held,
        false if capture.call.is_some_and(waits) => Gil::Awaited,
        false => Gil::Released,
    })
}

/// Whether the thread is in what `time.sleep` calls.
fn naps(stack: &Stack) -> bool {
    let places = stack.frames.iter().map_while(|frame| frame.place.as_ref());
    let mut functions = places
        .take_while(|place| place.binary.module.role == ModuleRole::Runtime)
        .filter_map(|place| place.function());
    functions
        .any(|function| function.name.ends_with(b"sleep") || function.name.ends_with(b"select"))
}

/// The kernel rounds it down to a tick, so this is one tick later.
fn start_of(process: RankProcess) -> Option<SystemTime> {
    let since_boot = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    let millis = process.start_time.checked_add(1)?.checked_mul(1000)? / procfs::ticks_per_second();
    SystemTime::now().checked_sub(since_boot.saturating_sub(Duration::from_millis(millis)))
}
