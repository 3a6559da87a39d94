//! The interpreter's threads and their frames, as they stand at one moment.
//!
//! This runs while the rank is held, so it follows only what a running thread would change.

use std::ops::Range;

use whyhang_model::{MAX_FRAMES, Pid};
use whyhang_recorder_abi::python::layout::OWNED_BY_C;
use whyhang_target::memory::{Backed, Copies, Memory};

use super::interpreter::Interpreter;
use super::objects::{ObjectReader, untagged};
use crate::arch;

const MAX_THREADS: usize = 4096;
/// Of all threads together.
const MAX_TOTAL_FRAMES: usize = 1 << 16;
/// In 3.10 it holds the record that ends the list of those on the C stack.
const THREAD_STATE_BYTES: u64 = 280;

/// In `struct _gil_runtime_state`.
const GIL_HOLDER: u64 = 8;
const GIL_LOCKED: u64 = 16;
const GIL_CONDITION: Range<u64> = 32..80;

/// The latest to be made comes first.
#[derive(Default)]
pub struct PythonThreads(pub Vec<PythonThread>);

pub struct PythonThread {
    pub address: u64,
    pub interpreter: u64,
    /// As the process itself knows it, which in a container is not our number for it.
    pub tid: Pid,
    pub pthread: u64,
    pub lock: Option<GilState>,
    /// The exception that it is handling.
    pub handled: Option<u64>,
    /// Innermost first. None if they make no sense.
    pub frames: Option<Vec<RawFrame>>,
}

pub struct GilState {
    pub is_held: bool,
    /// Those who wait for it sleep on a word in here.
    pub condition: Range<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct RawFrame {
    pub address: u64,
    pub code: RawCode,
    /// In bytes. None before the first instruction.
    pub instruction: Option<u64>,
    /// An address in the native frame that evaluates this one.
    pub anchor: Option<u64>,
}

/// What tells a code object from a later one at its address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawCode {
    pub address: u64,
    pub name: u64,
    pub path: u64,
    pub line_table: u64,
    pub first_line: i32,
}

impl PythonThreads {
    /// None if the lists cannot be followed.
    pub fn read(interpreter: &Interpreter, memory: &impl Memory) -> Option<Self> {
        let nothing = Copies::default();
        let pages = Backed::new(&nothing, memory);
        let (objects, layout) = (interpreter.objects(&pages), &interpreter.layout);
        let (mut threads, mut budget) = (Vec::new(), MAX_TOTAL_FRAMES);
        let first = objects.word(interpreter.runtime, layout.interpreters)?;
        for state in objects.list(first, layout.next_interpreter, MAX_THREADS)? {
            let first = objects.word(state, layout.threads)?;
            for thread in objects.list(first, layout.next_thread, MAX_THREADS - threads.len())? {
                let pthread = objects.word(thread, layout.pthread)?;
                let tid = match layout.tid {
                    Some(offset) => objects.int(thread, offset),
                    None => objects.int(
                        pthread,
                        arch::pthread_tid_offset(interpreter.binary.elf.architecture()),
                    ),
                };
                threads.push(PythonThread {
                    address: thread,
                    interpreter: state,
                    tid: Pid(tid.unwrap_or(0)),
                    pthread,
                    lock: objects.lock(state, thread),
                    handled: objects.handled(thread),
                    frames: objects.frames(thread, &mut budget),
                });
            }
        }
        Some(Self(threads))
    }
}

impl PythonThread {
    pub fn is_unchanged(&self, interpreter: &Interpreter, memory: &impl Memory) -> bool {
        let nothing = Copies::default();
        let pages = Backed::new(&nothing, memory);
        interpreter.objects(&pages).frames_now(self.address) == self.frames
    }
}

impl<M: Memory> ObjectReader<'_, M> {
    fn list(&self, mut node: u64, link: u64, limit: usize) -> Option<Vec<u64>> {
        let mut nodes = Vec::new();
        while node != 0 {
            (nodes.len() < limit).then(|| nodes.push(node))?;
            node = self.word(node, link)?;
        }
        Some(nodes)
    }

    fn lock(&self, interpreter: u64, thread: u64) -> Option<GilState> {
        let gil = match self.layout.minor {
            ..12 => self.interpreter.runtime.checked_add(self.layout.gil)?,
            _ => self.word(interpreter, self.layout.gil)?,
        };
        // A free-threaded build takes it only once an extension has asked for that.
        let locked = self.int(gil, GIL_LOCKED)?;
        (locked == 1 || (locked == 0 && !self.layout.free_threaded)).then_some(GilState {
            is_held: locked == 1 && self.word(gil, GIL_HOLDER)? == thread,
            condition: gil.checked_add(GIL_CONDITION.start)?..gil.checked_add(GIL_CONDITION.end)?,
        })
    }

    /// Innermost first.
    pub fn frames_now(&self, thread: u64) -> Option<Vec<RawFrame>> {
        self.frames(thread, &mut { MAX_TOTAL_FRAMES })
    }

    /// Of a deeper stack than is shown, one frame more than that.
    fn frames(&self, thread: u64, budget: &mut usize) -> Option<Vec<RawFrame>> {
        let layout = self.layout;
        let mut record = (layout.c_frames).map_or(Some(0), |(head, _)| self.word(thread, head))?;
        let mut address = match layout.minor {
            11 | 12 => self.word(record, layout.current_frame)?,
            _ => self.word(thread, layout.current_frame)?,
        };
        let outer = |record| self.word(record, layout.c_frames?.1);
        let (mut frames, mut anchored) = (Vec::<RawFrame>::new(), 0);
        let mut anchor = None;
        while address != 0 && frames.len() <= MAX_FRAMES {
            *budget = budget.checked_sub(1)?;
            let owner = (layout.frame.owner).map_or(Some([0]), |at| self.field(address, at))?;
            // 3.10 has a record for each frame, and 3.11 for each run of Python calls.
            if layout.minor == 10
                || (layout.minor == 11 && self.word(record, layout.current_frame) == Some(address))
            {
                anchor = Some(record);
                record = outer(record)?;
            }
            if owner[0] >= OWNED_BY_C {
                let run = frames[anchored..].iter_mut();
                run.for_each(|frame| frame.anchor = Some(address));
                anchored = frames.len();
            } else {
                let frame = self.frame(address)?;
                // The frame through which `__init__` returns has its name for a path.
                if frame.code.name != frame.code.path {
                    frames.push(RawFrame { anchor, ..frame });
                }
            }
            address = self.word(address, layout.frame.previous)?;
        }
        // On its way in or out, a call of 3.10 has a record and no frame.
        let is_root = record.wrapping_sub(thread) < THREAD_STATE_BYTES;
        if layout.minor == 10 && address == 0 && !is_root {
            for frame in frames.iter_mut().rev() {
                record = frame.anchor.replace(record)?;
            }
        }
        Some(frames)
    }

    pub fn frame(&self, address: u64) -> Option<RawFrame> {
        let frame = &self.layout.frame;
        let code = self.code(untagged(self.word(address, frame.code)?))?;
        let instruction = match self.layout.minor {
            9 => self.int(address, frame.instruction)?.try_into().ok(),
            10 => (2 * i64::from(self.int(address, frame.instruction)?))
                .try_into()
                .ok(),
            _ => (self.word(address, frame.instruction)?)
                .checked_sub(self.bytecode(address, code.address)?),
        };
        Some(RawFrame {
            address,
            code,
            instruction,
            anchor: None,
        })
    }

    pub fn code(&self, address: u64) -> Option<RawCode> {
        let fields = &self.layout.code;
        (self.type_of(address)? == self.interpreter.code_type).then_some(())?;
        Some(RawCode {
            address,
            name: self.word(address, fields.name)?,
            path: self.word(address, fields.path)?,
            line_table: self.word(address, fields.line_table)?,
            first_line: self.int(address, fields.first_line)?,
        })
    }

    /// The instruction at which a frame stands, or has ended.
    pub fn instruction(&self, frame: &RawFrame) -> Option<[u8; 2]> {
        let start = self.bytecode(frame.address, frame.code.address)?;
        let start = match self.layout.minor {
            ..11 => self.word(start, 0)?.checked_add(self.layout.header + 16)?,
            _ => start,
        };
        self.field(start, frame.instruction?)
    }

    fn bytecode(&self, frame: u64, code: u64) -> Option<u64> {
        match self.layout.frame.own_bytecode {
            None => code.checked_add(self.layout.code.bytecode),
            Some((index, copies)) => {
                let index = u64::try_from(self.int(frame, index)?).ok()?;
                self.word(self.word(code, copies)?, 8 + 8 * index)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERPRETER: u64 = 0x800;
    const THREAD: u64 = 0x1000;
    const FRAME: u64 = 0x2000;
    const CODE: u64 = 0x3000;

    #[test]
    fn circles_and_wild_pointers_give_no_frames() {
        let interpreter = Interpreter::of_test();
        let layout = interpreter.layout;
        let sound = [
            (layout.interpreters, INTERPRETER),
            (INTERPRETER + layout.threads, THREAD),
            (THREAD + layout.current_frame, FRAME),
            (FRAME + layout.frame.code, CODE),
            (CODE + 8, interpreter.code_type),
            (CODE + layout.code.name, 1),
        ];
        let depth_with = |damage: &[(u64, u64)]| {
            let (mut bytes, mut memory) = (vec![0; 0x4000], Copies::default());
            for &(at, word) in sound.iter().chain(damage) {
                bytes[at as usize..][..8].copy_from_slice(&word.to_le_bytes());
            }
            memory.insert(0, bytes);
            let threads = PythonThreads::read(&interpreter, &memory)?;
            Some(threads.0[0].frames.as_ref()?.len())
        };
        assert_eq!(depth_with(&[]), Some(1));
        assert_eq!(depth_with(&[(THREAD + layout.next_thread, THREAD)]), None);
        assert_eq!(depth_with(&[(INTERPRETER, INTERPRETER)]), None);
        assert_eq!(depth_with(&[(FRAME + layout.frame.code, THREAD)]), None);
        let previous = FRAME + layout.frame.previous;
        assert_eq!(depth_with(&[(previous, u64::MAX)]), None);
        assert_eq!(depth_with(&[(previous, FRAME)]), Some(MAX_FRAMES + 1));
    }
}
