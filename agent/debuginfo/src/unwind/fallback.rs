//! Finding a caller by the frame pointer or by a scan of the stack, when there is no unwind rule, or
//! the rule needs a frame pointer that is not known.

use whyhang_model::Trust;
use whyhang_target::memory::Memory;

use super::branches::{self, Call};
use super::{Frame, StackEnd, Unwinder};
use crate::arch::instruction_set;

/// The words that one thread's guesses may look at, and the steps they may try, together.
pub const BUDGET: usize = 1 << 17;
const STEP_COST: usize = 16;
const MAX_CANDIDATES: usize = 64;

/// What the call before a candidate return address says about it, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CallEvidence {
    /// It called another function: a stale address, unless that one made a tail call.
    Contradicts,
    Inconclusive,
    Confirms,
}

impl CallEvidence {
    pub fn of(call: &Call, callee: &Frame) -> Self {
        match (call, callee.function_start()) {
            (&Call::To(target), Some(start)) if target == start => Self::Confirms,
            (Call::To(_), Some(_)) => Self::Contradicts,
            _ => Self::Inconclusive,
        }
    }
}

/// The two words in which a function with a frame pointer keeps its caller's frame pointer and its
/// return address.
#[derive(Clone, Copy)]
pub(super) struct FrameRecord {
    pub return_address_slot: u64,
}

impl FrameRecord {
    fn at(frame_pointer: u64) -> Option<Self> {
        let return_address_slot = frame_pointer.checked_add(8)?;
        Some(Self {
            return_address_slot,
        })
    }

    /// The function's own frame pointer, which points to the saved one of its caller.
    pub fn frame_pointer(self) -> Option<u64> {
        self.return_address_slot.checked_sub(8)
    }

    pub fn end(self) -> Option<u64> {
        self.return_address_slot.checked_add(8)
    }
}

impl<M: Memory> Unwinder<'_, M> {
    pub(super) fn guess_caller(&self, frame: &Frame, budget: &mut usize) -> Option<Frame> {
        if let Some(caller) = self.caller_in_link_register(frame, budget) {
            return Some(caller);
        }
        let (architecture, sp) = (frame.registers.architecture(), frame.registers.sp());
        let start = frame.function_start().and_then(|at| self.space.place(at));
        let size =
            start.and_then(|start| instruction_set(architecture).fixed_frame_size(start.code()));
        let lowest_pointer = size
            .filter(|_| !frame.interrupted)
            .and_then(|n| sp.checked_add(n));

        let pointer = (frame.registers.get(architecture.frame_pointer())).or(lowest_pointer);
        let record = pointer.filter(|&at| at >= sp).and_then(FrameRecord::at);
        if let Some((caller, evidence)) =
            record.and_then(|record| self.caller_at(frame, record, Trust::FramePointer))
            && evidence != CallEvidence::Contradicts
            && self.trial_unwind(&caller, budget) != StackEnd::Corrupt
        {
            return Some(caller);
        }

        let first = lowest_pointer.unwrap_or(sp);
        let end = self.space.maps.find(sp).map_or(first, |stack| stack.end);
        let mut best: Option<((bool, CallEvidence), Frame)> = None;
        let mut candidates = 0;
        for return_address_slot in (first..end).step_by(8) {
            if *budget == 0 || candidates == MAX_CANDIDATES {
                break;
            }
            *budget -= 1;
            let record = FrameRecord {
                return_address_slot,
            };
            let Some((caller, evidence)) = self.caller_at(frame, record, Trust::Scan) else {
                continue;
            };
            candidates += 1;
            let score = match self.trial_unwind(&caller, budget) {
                StackEnd::Corrupt => continue,
                end => (
                    evidence == CallEvidence::Confirms || end == StackEnd::Outermost,
                    evidence,
                ),
            };
            if best.as_ref().is_none_or(|(known, _)| *known < score) {
                best = Some((score, caller));
            }
            if evidence == CallEvidence::Confirms {
                break;
            }
        }
        best.map(|(_, caller)| caller)
    }

    /// The caller, supposing that `record` is the frame's.
    fn caller_at(
        &self,
        frame: &Frame,
        record: FrameRecord,
        trust: Trust,
    ) -> Option<(Frame, CallEvidence)> {
        let signed = self.memory.word(record.return_address_slot)?;
        let return_address = self.space.without_signature(signed);
        self.space.is_code(return_address).then_some(())?;
        let call = branches::call_before(self.space, return_address)?;
        let evidence = CallEvidence::of(&call, frame);
        let (mut own, architecture) = (frame.registers, frame.registers.architecture());
        let frame_pointer = architecture.frame_pointer();
        if (frame.rule.as_ref()).is_some_and(|rule| !rule.is_leaf(architecture)) {
            own.set(frame_pointer, record.frame_pointer());
            return Some((self.step_from(frame, &own, trust).ok()?, evidence));
        } else if architecture.link_register().is_some() {
            return self.caller_by_record(frame, record, return_address, call, trust);
        }
        // Where the function saved the other registers, or its caller's frame pointer, is unknown.
        let mut caller = own.keep(&[]).with_frame(return_address, record.end()?);
        if trust == Trust::FramePointer {
            caller.set(frame_pointer, self.memory.word(record.frame_pointer()?));
        }
        Some((self.frame(caller, false, trust), evidence))
    }

    /// How unwinding ends from a candidate caller. From a stale one it soon fails.
    pub(super) fn trial_unwind(&self, caller: &Frame, budget: &mut usize) -> StackEnd {
        const ENOUGH: usize = 128;
        let mut frame = caller.clone();
        for _ in 0..ENOUGH.min(*budget / STEP_COST) {
            *budget -= STEP_COST;
            match self.step(&frame) {
                Ok(caller) => frame = caller,
                Err(end) => return end,
            }
        }
        StackEnd::TooDeep
    }
}
