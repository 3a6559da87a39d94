//! Which Python frames are a thread's, and where they stand among its native ones.

use std::ops::Range;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind;
use whyhang_debuginfo::unwind::{Stack, StackEnd};
use whyhang_model::{ModuleId, Pid};
use whyhang_recorder_abi::python::trace_table::RETURN_HOOK;
use whyhang_target::memory::Memory;

use super::interpreter::Interpreter;
use super::threads::{PythonThread, PythonThreads, RawFrame};

const EVALUATOR: &[u8] = b"_PyEval_EvalFrameDefault";
/// The evaluation loop's frame is a few hundred bytes.
const MAX_EVALUATOR_FRAME: u64 = 4096;

/// A thread's native frames, outermost first, each with the part of the stack that it has.
pub struct NativeStack<'a> {
    pub frames: Vec<(&'a unwind::Frame, Range<u64>)>,
    is_whole: bool,
    interpreter: ModuleId,
}

impl<'a> NativeStack<'a> {
    pub fn new(stack: &'a Stack, interpreter: &Interpreter) -> Self {
        let mut top = None;
        let frames = stack.frames.iter().rev().map(|frame| {
            // A frame that left by a tail call has none.
            let sp = frame.registers.sp();
            let top = (sp != 0).then(|| top.replace(sp)).flatten();
            (frame, sp..top.unwrap_or(sp))
        });
        Self {
            frames: frames.collect(),
            is_whole: stack.end == StackEnd::Outermost,
            interpreter: interpreter.binary.id,
        }
    }

    fn frame_with(&self, address: u64) -> Option<usize> {
        let frames = || self.frames.iter().map(|(_, range)| range);
        let red_zone = self.frames.first()?.0.registers.architecture().red_zone();
        let in_red_zone = |range: &Range<u64>| range.start.wrapping_sub(address) <= red_zone;
        (frames().position(|range| range.contains(&address)))
            .or_else(|| frames().rposition(in_red_zone))
    }

    pub fn evaluates(&self, index: usize) -> bool {
        let place = self.frames[index].0.place.as_ref();
        let place = place.filter(|place| place.binary.id == self.interpreter);
        let function = place.and_then(|place| place.function());
        function.is_some_and(|function| function.name.starts_with(EVALUATOR))
    }

    /// Whether the thread is telling a debugger that its innermost Python frame has ended.
    pub fn has_returned(&self) -> bool {
        let place = self.frames.last().and_then(|it| it.0.place.as_ref());
        let function = place.and_then(|place| place.function());
        function.is_some_and(|function| function.name == RETURN_HOOK.as_bytes())
    }

    /// The thread's states: one for each interpreter that it has entered, the outermost first.
    pub fn states<'t>(
        &self,
        threads: &'t PythonThreads,
        (tid, main): (Pid, Pid),
        space: &AddressSpace,
    ) -> Vec<&'t PythonThread> {
        let all = || threads.0.iter().rev();
        let own = Vec::from_iter(all().filter(|state| state.tid == tid));
        let Some(oldest) = all().next().filter(|_| own.is_empty()) else {
            return own;
        };
        let mut places = self.frames.iter().flat_map(|(frame, _)| &frame.place);
        let is_in_python = places.any(|place| place.binary.id == self.interpreter);
        if !is_in_python || all().any(|state| state.tid == main) {
            return own;
        }
        // In a container, threads have other numbers. glibc keeps a thread's descriptor just
        // above its stack, but for that of the main thread.
        let sp = self.frames.last().map_or(0, |(_, range)| range.start);
        let end = space.maps.find(sp).map_or(0, |mapping| mapping.end);
        let descriptors = all().map(|state| state.pthread);
        let pthread = match tid == main {
            true => Some(oldest.pthread),
            false => descriptors.filter(|at| (sp..end).contains(at)).min(),
        };
        all().filter(|s| Some(s.pthread) == pthread).collect()
    }

    /// For each of `frames`, outermost first, how many native frames come before it.
    /// None if they cannot be this thread's at this moment.
    pub fn places(
        &self,
        frames: &[RawFrame],
        interpreter: &Interpreter,
        memory: &impl Memory,
    ) -> Option<Vec<usize>> {
        let found = match interpreter.layout.minor {
            9 => self.search(frames, memory),
            _ => {
                let mut last = None;
                let evaluator = |frame: &RawFrame| {
                    let anchor = frame.anchor?;
                    let known = last.filter(|&(known, _)| known == anchor);
                    last = Some(known.unwrap_or_else(|| (anchor, self.frame_with(anchor))));
                    last?.1
                };
                frames.iter().map(evaluator).collect()
            }
        };
        let is_lost = found.iter().all(Option::is_none) && !found.is_empty();
        if is_lost && self.is_whole && frames.iter().all(|frame| frame.anchor.is_some()) {
            return None;
        }
        let mut place = 0;
        let places = found.into_iter().map(|evaluator| {
            place = evaluator.map_or(place, |index| place.max(index + 1));
            place
        });
        Some(places.collect())
    }

    /// 3.9 leaves no mark on the C stack, but has an evaluator for each frame. In a stripped
    /// build the rarely run part of that function has no name, and is known by holding the frame.
    fn search(&self, frames: &[RawFrame], memory: &impl Memory) -> Vec<Option<usize>> {
        let all = 0..self.frames.len();
        let named = Vec::from_iter(all.clone().filter(|&index| self.evaluates(index)));
        if named.len() >= frames.len() {
            return named.into_iter().take(frames.len()).map(Some).collect();
        }
        let holds = |index: usize, pointer: u64| {
            let (native, range) = &self.frames[index];
            let place = native.place.as_ref();
            let length = range
                .end
                .saturating_sub(range.start)
                .min(MAX_EVALUATOR_FRAME);
            place.is_some_and(|place| place.binary.id == self.interpreter)
                && (native.registers.preserved().any(|it| it == Some(pointer))
                    || (memory.bytes(range.start, length as usize).as_chunks().0)
                        .contains(&pointer.to_le_bytes()))
        };
        // From the inside out, since an outer frame may have stale pointers to inner ones.
        let mut end = self.frames.len();
        let found = frames.iter().rev().map(|frame| {
            const REACH: usize = 64;
            let near = (end.saturating_sub(REACH)..end).rev();
            let index = near.into_iter().find(|&index| holds(index, frame.address));
            end = index.map_or(end, |index| index + 1);
            index
        });
        let mut found = Vec::from_iter(found);
        found.reverse();
        found
    }
}
