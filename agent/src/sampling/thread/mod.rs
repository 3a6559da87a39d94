//! One sample of one thread, reduced to what outlives the copy of its stack.

mod frame_digest;
mod globals;
mod locks;
mod outside_work;
mod runtime_threads;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::address_space::ProcessMemory;
use whyhang_debuginfo::unwind;
use whyhang_debuginfo::unwind::{Stack, StackEnd};
use whyhang_model::gap::SamplingReason;
use whyhang_model::{
    CodeAddress, Frame, Gap, GapKind, Gil, MAX_FRAMES, ModuleId, ModuleRole, Python, ThreadState,
    Trust, Wait,
};
use whyhang_protocol::RankProcess;
use whyhang_target::arch::syscall::SLEEPS;
use whyhang_target::memory::{Backed, Memory};
use whyhang_target::process::capture::Capture;

pub use self::frame_digest::FrameDigest;
pub use self::locks::main_thread_waits;
pub use self::runtime_threads::RuntimeThread;
use whyhang_python::{PythonStack, UnreadableFrames};

/// One sample of one thread, while the copy of its stack is at hand.
pub struct UnwoundThread<'a> {
    pub process: RankProcess,
    pub space: &'a AddressSpace,
    pub capture: &'a Capture,
    pub stack: &'a Stack,
    /// The copy, and beyond it the rank's memory as it is now.
    pub memory: &'a Backed<'a, ProcessMemory>,
    /// With Python's frames.
    pub sample: &'a ThreadSample,
}

pub struct ThreadSample {
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// One for each frame, or none if there is nothing to compare them with.
    pub digests: Vec<FrameDigest>,
    pub globals: Option<u64>,
    /// See [`outside_work::count`].
    pub outside_work: Option<u64>,
    pub naps_between_polls: bool,
    /// The number of the one that it is in, if the sample is compared with others.
    pub system_call: Option<i64>,
    pub runtime_thread: Option<RuntimeThread>,
    /// The futex on which it sleeps inside a pool, and that word's value, which has not changed.
    pub pool_sleep: Option<(u64, u32)>,
    /// A signal handler runs on top of a function of the MPI library.
    pub handles_signal_in_mpi: bool,
    pub wait: Wait,
    pub state: ThreadState,
    pub defect: Option<StackDefect>,
    pub python: Option<Python>,
}

#[derive(Clone, Copy)]
pub enum StackDefect {
    CutShort(StackEnd),
    Scanned,
    ReadLate,
    /// The Python frames changed while they were read, or do not fit the native ones.
    PythonUnreadable,
}

impl ThreadSample {
    pub fn new(stack: &Stack, capture: &Capture, space: &AddressSpace, read_late: bool) -> Self {
        let frames = stack.frames.iter().rev().map(|frame| Frame {
            address: frame.place.as_ref().map_or(
                CodeAddress {
                    module: ModuleId::UNKNOWN,
                    offset: frame.address,
                },
                |place| place.address(),
            ),
            trust: frame.trust,
        });
        let frames: Vec<_> = frames.collect();
        let defect = match stack.end {
            StackEnd::Outermost if frames.iter().any(|f| f.trust == Trust::Scan) => {
                Some(StackDefect::Scanned)
            }
            StackEnd::Outermost => read_late.then_some(StackDefect::ReadLate),
            end => Some(StackDefect::CutShort(end)),
        };
        Self {
            frames,
            digests: Vec::new(),
            globals: None,
            outside_work: None,
            naps_between_polls: false,
            system_call: None,
            runtime_thread: runtime_threads::classify(stack, capture.call, space),
            pool_sleep: runtime_threads::pool_sleep(stack, capture, space),
            handles_signal_in_mpi: handles_signal_in_mpi(stack),
            wait: Wait::Nothing,
            state: capture.state.clone(),
            defect,
            python: None,
        }
    }

    pub fn gil(&self) -> Option<Gil> {
        self.python.as_ref()?.gil
    }

    /// Puts the Python frames among the native ones.
    pub fn add_python(&mut self, stack: Result<Option<PythonStack>, UnreadableFrames>) {
        let stack = match stack {
            Ok(Some(stack)) => stack,
            Ok(None) => return,
            Err(UnreadableFrames) => {
                if !matches!(self.defect, Some(StackDefect::CutShort(_))) {
                    self.defect = Some(StackDefect::PythonUnreadable);
                }
                return;
            }
        };
        self.python = stack.state;
        self.naps_between_polls |= stack.naps_between_polls;
        let is_compared = self.has_digests();
        for (inserted, python) in stack.frames.into_iter().enumerate() {
            self.frames.insert(python.place + inserted, python.frame);
            if is_compared {
                (self.digests).insert(python.place + inserted, python.digest.into());
            }
        }
        if let excess @ 1.. = self.frames.len().saturating_sub(MAX_FRAMES) {
            self.frames.drain(..excess);
            self.digests.drain(..excess.min(self.digests.len()));
            self.defect = Some(StackDefect::CutShort(StackEnd::TooDeep));
        }
    }

    pub fn has_digests(&self) -> bool {
        !self.digests.is_empty()
    }

    /// On a busy machine, a thread whose sleep has ended, or that our last stop has woken, is ready
    /// to run for a long time before it gets a processor. It does not compute for that.
    pub fn is_running(&self) -> bool {
        let is_in_sleep = (self.system_call).is_some_and(|call| SLEEPS.contains(&call));
        self.state == ThreadState::Running && !is_in_sleep
    }

    pub fn note_wait(&mut self, stack: &Stack, capture: &Capture, space: &AddressSpace) {
        self.wait = locks::wait_of(stack, capture.call, space);
    }

    /// Notes what a later sample is compared with.
    pub fn digest(
        &mut self,
        stack: &Stack,
        capture: &Capture,
        space: &AddressSpace,
        memory: &impl Memory,
    ) {
        self.globals = globals::digest(space, stack.frames.iter().map(|frame| frame.address));
        self.note_wait(stack, capture, space);
        self.outside_work =
            (capture.call).and_then(|(call, _)| outside_work::count(capture.tid, call));
        self.system_call = capture.call.map(|(number, _)| number);
        self.naps_between_polls = unwind::naps_between_polls(stack, space);
        // Interrupting a sleep makes the kernel write the time that remains into the caller's
        // variable. That change is ours, not the program's.
        let ours = capture.call.unwrap_or_default().1;
        let read = |start: u64, end: u64| {
            let length = end.saturating_sub(start) as usize;
            let mut bytes = Some(memory.bytes(start, length)).filter(|all| all.len() == length)?;
            for offset in ours.iter().filter_map(|at| at.checked_sub(start)) {
                let pointed_at = bytes.iter_mut().skip(offset as usize);
                pointed_at.take(16).for_each(|byte| *byte = 0);
            }
            Some(bytes)
        };
        let mut top = None;
        let digests = stack.frames.iter().rev().map(|frame| {
            let sp = frame.registers.sp();
            let top = (sp != 0).then(|| top.replace(sp)).flatten();
            FrameDigest::new(frame, top, read)
        });
        self.digests = digests.collect();
    }
}

/// A handler that has made an MPI call of its own is in that call.
fn handles_signal_in_mpi(stack: &Stack) -> bool {
    let is_mpi = |frame: &unwind::Frame| {
        (frame.place.as_ref()).is_some_and(|place| place.binary.module.role == ModuleRole::Mpi)
    };
    let handler = (stack.frames.iter().skip(1)).position(|frame| frame.interrupted);
    handler.is_some_and(|at| !stack.frames[..=at].iter().any(is_mpi))
}

impl StackDefect {
    pub fn lacks_frames(self) -> bool {
        matches!(self, Self::CutShort(_) | Self::PythonUnreadable)
    }

    /// Whether the next sample may be without it.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::ReadLate | Self::PythonUnreadable)
    }

    pub fn gap(self) -> Gap {
        let reason = match self {
            Self::CutShort(StackEnd::TooDeep) => SamplingReason::StackTooDeep {
                max_frames: MAX_FRAMES as u32,
            },
            Self::CutShort(StackEnd::Corrupt) => SamplingReason::StackCorrupt,
            Self::CutShort(_) => SamplingReason::NoUnwindInformation,
            Self::Scanned => SamplingReason::FramesFromStackScan,
            Self::ReadLate => SamplingReason::StackReadLate,
            Self::PythonUnreadable => SamplingReason::PythonFramesUnreadable,
        };
        Gap::new(GapKind::PartialStack, reason)
    }
}
