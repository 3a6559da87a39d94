//! One look at one thread, reduced to what outlives the copy of its stack.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind;
use whyhang_debuginfo::unwind::{Stack, StackEnd};
use whyhang_model::{
    CodeAddress, Frame, Gap, GapKind, Gil, MAX_FRAMES, ModuleId, ModuleRole, Python, ThreadState,
    Trust, Wait,
};
use whyhang_target::arch::{RED_ZONE, Registers};
use whyhang_target::memory::Memory;
use whyhang_target::process::capture::Capture;
use xxhash_rust::xxh3::xxh3_64;

use crate::sampling::runtime_threads::Passive;
use crate::sampling::{globals, locks, outside_work};

/// How much of each end of a frame is compared. Between them lie only large arrays.
const FRAME_EDGE: u64 = 8 << 10;

pub struct Observation {
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// One for each frame, or none if there is nothing to compare them with.
    pub contents: Vec<Contents>,
    pub globals: Option<u64>,
    /// See [`outside_work::count`].
    pub outside_work: Option<u64>,
    pub naps_between_polls: bool,
    pub in_system_call: bool,
    pub passive: Option<Passive>,
    /// The futex on which it sleeps inside a pool, and that word's value, which has not changed.
    pub pool_sleep: Option<(u64, u32)>,
    /// A signal handler runs on top of a function of the MPI library.
    pub handles_signal_in_mpi: bool,
    pub wait: Wait,
    pub state: ThreadState,
    pub flaw: Option<StackDefect>,
    pub python: Option<Python>,
}

#[derive(Clone, Copy)]
pub enum StackDefect {
    CutShort(StackEnd),
    Scanned,
    ReadLate,
    /// The Python frames changed while they were read, or do not fit the native ones.
    PythonUnsteady,
}

/// Digests of a frame's variables. They tell a call from a later one made at the same line.
#[derive(Clone, Copy, Default)]
pub struct Contents {
    pub interrupted: bool,
    registers: [Option<u32>; Registers::CALLEE_SAVED.len()],
    /// The scratch registers and red zone of an interrupted frame.
    scratch: Option<u32>,
    memory: Option<u32>,
}

impl Observation {
    pub fn new(stack: &Stack, state: ThreadState, read_late: bool) -> Self {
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
        let flaw = match stack.end {
            StackEnd::Outermost if frames.iter().any(|f| f.trust == Trust::Scan) => {
                Some(StackDefect::Scanned)
            }
            StackEnd::Outermost => read_late.then_some(StackDefect::ReadLate),
            end => Some(StackDefect::CutShort(end)),
        };
        Self {
            frames,
            contents: Vec::new(),
            globals: None,
            outside_work: None,
            naps_between_polls: false,
            in_system_call: false,
            passive: None,
            pool_sleep: None,
            handles_signal_in_mpi: handles_signal_in_mpi(stack),
            wait: Wait::Nothing,
            state,
            flaw,
            python: None,
        }
    }

    pub fn gil(&self) -> Option<Gil> {
        self.python.as_ref()?.gil
    }

    /// Puts each frame before the native one with its index. They come outermost first.
    pub fn interleave(&mut self, frames: Vec<(usize, Frame, Contents)>) {
        let is_compared = !self.contents.is_empty();
        for (inserted, (index, frame, contents)) in frames.into_iter().enumerate() {
            self.frames.insert(index + inserted, frame);
            if is_compared {
                self.contents.insert(index + inserted, contents);
            }
        }
        if let excess @ 1.. = self.frames.len().saturating_sub(MAX_FRAMES) {
            self.frames.drain(..excess);
            self.contents.drain(..excess.min(self.contents.len()));
            self.flaw = Some(StackDefect::CutShort(StackEnd::TooDeep));
        }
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
        self.wait = locks::wait_of(stack, capture.call, &space.memory);
        self.outside_work =
            (capture.call).and_then(|(call, _)| outside_work::count(capture.tid, call));
        self.in_system_call = capture.call.is_some();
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
        let contents = stack.frames.iter().rev().map(|frame| {
            let sp = frame.registers.sp();
            let top = (sp != 0).then(|| top.replace(sp)).flatten();
            Contents::new(frame, top, read)
        });
        self.contents = contents.collect();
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

impl Contents {
    /// `own` is what only the frame's thread can change, and `shared` what others can too.
    pub fn of_python(interrupted: bool, own: Option<u32>, shared: Option<u32>) -> Self {
        Self {
            interrupted,
            scratch: own,
            memory: shared,
            ..Self::default()
        }
    }

    fn new(
        frame: &unwind::Frame,
        top: Option<u64>,
        read: impl Fn(u64, u64) -> Option<Vec<u8>>,
    ) -> Self {
        let digest = |bytes: &[u8]| xxh3_64(bytes) as u32;
        let (registers, sp) = (&frame.registers, frame.registers.sp());
        let memory = top.filter(|&top| top > sp).and_then(|top| {
            let low_end = top.min(sp.saturating_add(FRAME_EDGE));
            let high_start = low_end.max(top.saturating_sub(FRAME_EDGE));
            Some(digest(
                &[read(sp, low_end)?, read(high_start, top)?].concat(),
            ))
        });
        let scratch = registers.general().and_then(|values| {
            let mut bytes = read(sp.saturating_sub(RED_ZONE), sp)?;
            bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            Some(digest(&bytes))
        });
        Self {
            interrupted: frame.interrupted,
            registers: Registers::CALLEE_SAVED
                .map(|register| Some(digest(&registers.get(register)?.to_le_bytes()))),
            scratch,
            memory,
        }
    }

    /// Only what is known on both sides can differ.
    pub fn differs(&self, other: &Self, trust_memory: bool) -> bool {
        let differs = |(a, b): (Option<u32>, Option<u32>)| a.is_some() && b.is_some() && a != b;
        self.registers.into_iter().zip(other.registers).any(differs)
            || differs((self.scratch, other.scratch))
            || (trust_memory && differs((self.memory, other.memory)))
    }
}

impl StackDefect {
    pub fn is_cut(self) -> bool {
        matches!(self, Self::CutShort(_))
    }

    pub fn lacks_frames(self) -> bool {
        matches!(self, Self::CutShort(_) | Self::PythonUnsteady)
    }

    /// Whether the next look may be without it.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::ReadLate | Self::PythonUnsteady)
    }

    pub fn gap(self) -> Gap {
        let (why, remedy) = match self {
            Self::CutShort(StackEnd::TooDeep) => (
                &*format!("a stack is deeper than {MAX_FRAMES} frames; its outer part is left out"),
                "Look for endless recursion in the frames shown.",
            ),
            Self::CutShort(StackEnd::Corrupt) => (
                "a stack is corrupt: its outermost frame shown has no valid return address",
                "Look for an overrun of a local array there, for example with -fsanitize=address.",
            ),
            Self::CutShort(_) => (
                "a stack is cut short in code without unwind information",
                "Build that code with -g or -fasynchronous-unwind-tables.",
            ),
            Self::Scanned => (
                "frames marked ? were found by searching the stack, and may be wrong",
                "Check them against the source.",
            ),
            Self::ReadLate => (
                "the outer frames of a very large stack were read after the rank resumed",
                "Attach again to confirm them.",
            ),
            Self::PythonUnsteady => (
                "a thread's Python frames are left out: they were changing, or are damaged or missing",
                "Look again, or use --full to see the interpreter's own frames.",
            ),
        };
        Gap::worded(GapKind::PartialStack, why, remedy)
    }
}
