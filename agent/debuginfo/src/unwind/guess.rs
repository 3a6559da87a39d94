//! Finding a caller when there is no rule, or the rule needs a frame pointer that is not known.

use gimli::X86_64;
use whyhang_model::Trust;
use whyhang_target::memory::Memory;

use super::code::{self, Call};
use super::{Frame, StackEnd, Walker};

/// The words that one thread's guesses may look at, and the steps they may try, together.
pub const BUDGET: usize = 1 << 17;
const STEP_COST: usize = 16;
const MAX_CANDIDATES: usize = 64;

/// What the call before a would-be return address says of it. Later is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Witness {
    /// It called another function: a stale address, unless that one made a tail call.
    Against,
    Silent,
    For,
}

impl<M: Memory> Walker<'_, M> {
    pub(super) fn guess(&self, frame: &Frame, budget: &mut usize) -> Option<Frame> {
        let sp = frame.registers.sp();
        let start = frame.function_start().and_then(|at| self.space.place(at));
        let size = start.and_then(|start| code::fixed_frame_size(start.code()));
        let lowest_pointer = size
            .filter(|_| !frame.interrupted)
            .and_then(|n| sp.checked_add(n));

        let pointer = frame.registers.get(X86_64::RBP).or(lowest_pointer);
        let slot = pointer
            .filter(|&at| at >= sp)
            .and_then(|at| at.checked_add(8));
        if let Some((caller, witness)) = slot.and_then(|at| self.caller_at(frame, at, true))
            && witness != Witness::Against
            && self.follow(&caller, budget) != StackEnd::Corrupt
        {
            return Some(caller);
        }

        let first = lowest_pointer.unwrap_or(sp);
        let end = self.space.maps.find(sp).map_or(first, |stack| stack.end);
        let mut best: Option<((bool, Witness), Frame)> = None;
        let mut candidates = 0;
        for slot in (first..end).step_by(8) {
            if *budget == 0 || candidates == MAX_CANDIDATES {
                break;
            }
            *budget -= 1;
            let Some((caller, witness)) = self.caller_at(frame, slot, false) else {
                continue;
            };
            candidates += 1;
            let merit = match self.follow(&caller, budget) {
                StackEnd::Corrupt => continue,
                end => (
                    witness == Witness::For || end == StackEnd::Outermost,
                    witness,
                ),
            };
            if best.as_ref().is_none_or(|(known, _)| *known < merit) {
                best = Some((merit, caller));
            }
            if witness == Witness::For {
                break;
            }
        }
        best.map(|(_, caller)| caller)
    }

    /// The caller, supposing that `slot` holds the return address.
    fn caller_at(&self, frame: &Frame, slot: u64, by_pointer: bool) -> Option<(Frame, Witness)> {
        let return_address = self
            .memory
            .word(slot)
            .filter(|&at| self.space.is_code(at))?;
        let witness = match (
            code::call_before(self.space, return_address)?,
            frame.function_start(),
        ) {
            (Call::To(target), Some(start)) if target == start => Witness::For,
            (Call::To(_), Some(_)) => Witness::Against,
            _ => Witness::Silent,
        };
        let trust = match by_pointer {
            true => Trust::FramePointer,
            false => Trust::Scan,
        };
        let mut own = frame.registers;
        if frame.rule.is_some() {
            own.set(X86_64::RBP, slot.checked_sub(8));
            return Some((self.step_from(frame, &own, trust).ok()?, witness));
        }
        // Where the function saved the other registers, or its caller's frame pointer, is unknown.
        let mut caller = own
            .keep(&[])
            .with_frame(return_address, slot.checked_add(8)?);
        if by_pointer {
            caller.set(X86_64::RBP, self.memory.word(slot - 8));
        }
        Some((self.frame(caller, false, trust), witness))
    }

    /// Where the rules lead from a would-be caller. From a stale one they soon go astray.
    fn follow(&self, caller: &Frame, budget: &mut usize) -> StackEnd {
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
