//! One rank's Python threads, from sample to sample.

mod decisions;
mod training;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nix::libc;
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::unwind::Stack;
use whyhang_model::{Frame, Gap, Gil, ModuleId, ModuleRole, Pid, Python, Trust};
use whyhang_protocol::RankProcess;
use whyhang_target::memory::{Backed, Copies, Memory};
use whyhang_target::process::capture::Capture;
use whyhang_target::sync::lock;

use crate::code::CodeCache;
use crate::ending;
use crate::interpreter::Interpreter;
use crate::native_stack::NativeStack;
use crate::objects::ObjectReader;
use crate::threads::{PythonThread, PythonThreads, RawFrame};

/// Variables are compared in this many frames at each end of a stack.
const COMPARED_FRAMES: usize = 16;
/// A loop may nap in a function of its own.
const NAP_DEPTH: usize = 2;

pub struct PythonReader {
    process: RankProcess,
    /// None while no Python is known to be there.
    interpreter: Option<Result<Arc<Interpreter>, (ModuleId, Gap)>>,
    /// Where the tracer leaves what it has read.
    copied: Arc<Mutex<Option<PythonThreads>>>,
    threads: Option<PythonThreads>,
    /// Threads that were not stopped, and ran Python while they were read.
    changed: Vec<Pid>,
    /// The address of the state in which each thread last ran Python.
    innermost_states: HashMap<Pid, u64>,
    codes: CodeCache,
}

/// The Python side of one thread's stack.
pub struct PythonStack {
    /// Outermost first.
    pub frames: Vec<PythonFrame>,
    pub state: Option<Python>,
    pub naps_between_polls: bool,
}

pub struct PythonFrame {
    /// How many native frames come before it.
    pub place: usize,
    pub frame: Frame,
    pub digest: VariableDigest,
}

/// Digests of a Python frame's variables.
#[derive(Default)]
pub struct VariableDigest {
    /// No native frame lies below this one.
    pub interrupted: bool,
    /// Of what only the frame's thread can change.
    pub own: Option<u32>,
    /// Of what other threads can change too.
    pub shared: Option<u32>,
}

/// A thread's Python frames changed while they were read, or do not fit its native ones.
pub struct UnreadableFrames;

/// What is to be read while the rank is held.
pub struct PythonCopyPlan {
    interpreter: Arc<Interpreter>,
    space: AddressSpace,
    copied: Arc<Mutex<Option<PythonThreads>>>,
}

impl PythonCopyPlan {
    pub fn copy(self) {
        let threads = PythonThreads::read(&self.interpreter, &self.space.memory);
        *lock(&self.copied) = threads;
    }
}

impl PythonReader {
    pub fn new(process: RankProcess) -> Self {
        Self {
            process,
            interpreter: None,
            copied: Arc::default(),
            threads: None,
            changed: Vec::new(),
            innermost_states: HashMap::new(),
            codes: CodeCache::default(),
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
            self.codes = CodeCache::of(&*self.known()?, space, self.process);
        }
        self.known()
    }

    /// Opens no file of a rank whose files do not look like Python's. One that has it linked in
    /// is found out after its first hold.
    pub fn plan(&mut self, space: &AddressSpace) -> Option<PythonCopyPlan> {
        let is_likely = self.interpreter.is_some() || Interpreter::is_likely(space);
        self.copied = Arc::default();
        Some(PythonCopyPlan {
            interpreter: is_likely.then(|| self.find(space))??,
            space: space.clone(),
            copied: Arc::clone(&self.copied),
        })
    }

    /// For a rank that cannot move, in place of a plan.
    pub fn read_frozen(&mut self, space: &AddressSpace) {
        self.threads =
            (self.find(space)).and_then(|found| PythonThreads::read(&found, &space.memory));
    }

    /// `unstopped` were copied since the hold. Their Python frames count if they are still the same.
    pub fn after_hold(&mut self, space: &AddressSpace, unstopped: &[Capture]) {
        self.threads = lock(&self.copied).take();
        self.changed.clear();
        let (Some(interpreter), Some(before)) = (self.find(space), &self.threads) else {
            return;
        };
        for state in &before.0 {
            if unstopped.iter().any(|capture| capture.tid == state.tid)
                && !state.is_unchanged(&interpreter, &space.memory)
            {
                self.changed.push(state.tid);
            }
        }
    }

    /// None for a thread that runs no Python. Variables are digested only if `is_compared`.
    pub fn stack_of(
        &mut self,
        thread: (&Stack, &Capture, &impl Memory),
        is_compared: bool,
        space: &AddressSpace,
        wanted: &mut SymbolRequests,
    ) -> Result<Option<PythonStack>, UnreadableFrames> {
        let Some(interpreter) = self.known() else {
            return Ok(None);
        };
        let mut places = thread.0.frames.iter().flat_map(|frame| &frame.place);
        let may_run_python = places.any(|place| place.binary.id == interpreter.binary.id);
        let nothing = Copies::default();
        let heap = Backed::new(&nothing, &space.memory);
        let objects = interpreter.objects(&heap);
        match self.read_stack(thread, is_compared, &objects, space, wanted) {
            None if may_run_python => Err(UnreadableFrames),
            stack => Ok(stack),
        }
    }

    fn read_stack(
        &mut self,
        (stack, capture, stack_memory): (&Stack, &Capture, &impl Memory),
        is_compared: bool,
        objects: &ObjectReader<impl Memory>,
        space: &AddressSpace,
        wanted: &mut SymbolRequests,
    ) -> Option<PythonStack> {
        let threads = self.threads.as_ref()?;
        let native = NativeStack::new(stack, objects.interpreter);
        let states = native.states(threads, (capture.tid, self.process.pid), space);
        (self.innermost_states).extend(states.last().map(|state| (capture.tid, state.address)));
        if self.changed.contains(&capture.tid) {
            return None;
        }
        let mut raw = Vec::new();
        for state in &states {
            raw.extend(state.frames.as_ref()?.iter().rev());
        }
        raw.pop_if(|_| native.has_returned());
        if raw.is_empty() && (0..native.frames.len()).any(|index| native.evaluates(index)) {
            return None;
        }
        let places = native.places(&raw, objects.interpreter, stack_memory)?;
        let lines = raw.iter().map(|frame| self.codes.line(objects, frame));
        let lines = lines.collect::<Option<Vec<_>>>()?;

        let digest = |index: usize| {
            let is_innermost = index + 1 == raw.len();
            let is_near_an_end = index.min(raw.len() - 1 - index) < COMPARED_FRAMES;
            let with_globals = is_innermost || ending::is_entry(&lines[index]);
            let digests =
                (is_compared && is_near_an_end).then(|| objects.digests(&raw[index], with_globals));
            let (own, shared) = digests.flatten().unzip();
            let interrupted = is_innermost && places[index] == native.frames.len();
            VariableDigest {
                interrupted,
                own,
                shared,
            }
        };
        let placed = (0..raw.len()).map(|at| (places[at], lines[at].clone(), digest(at)));
        let mut placed = Vec::from_iter(placed);
        let polls = |frame: &RawFrame| objects.polls(frame) == Some(true);
        let naps_between_polls =
            is_compared && naps(stack) && raw.iter().rev().take(NAP_DEPTH).any(polls);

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
            placed.splice(
                ..0,
                lines.map(|line| (place, line, VariableDigest::default())),
            );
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
                ending::in_excepthook(&native, state, objects, codes, space)
            };
            python.handled = own.or_else(hooked).map(|it| Box::new(it.into_handled()));
        }
        let frames = placed.into_iter().map(|(place, line, digest)| {
            let (address, trust) = (wanted.add_line(line), Trust::Python);
            let frame = Frame { address, trust };
            PythonFrame {
                place,
                frame,
                digest,
            }
        });
        Some(PythonStack {
            frames: frames.collect(),
            state: Some(python).filter(|python| *python != Python::default()),
            naps_between_polls,
        })
    }
}

fn gil(state: &PythonThread, capture: &Capture) -> Option<Gil> {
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
