//! Guessing a caller where a call leaves its return address in a register.
//!
//! There, a function's frame record may lie anywhere in its frame, and a leaf function has none. The
//! kernel does not show that register of a thread which is not stopped.

use whyhang_model::Trust;
use whyhang_target::arch::Registers;
use whyhang_target::memory::Memory;

use super::branches::{self, Call};
use super::fallback::{CallEvidence, FrameRecord};
use super::{Frame, StackEnd, Unwinder};
use crate::arch::{Flow, instruction_set};

/// How much of a function is searched for its calls.
const MAX_INSTRUCTIONS: usize = 1 << 14;

impl<M: Memory> Unwinder<'_, M> {
    /// For code without rules that has not made a call of its own yet.
    pub(super) fn caller_in_link_register(
        &self,
        frame: &Frame,
        budget: &mut usize,
    ) -> Option<Frame> {
        let (own, architecture) = (&frame.registers, frame.registers.architecture());
        let link = own.get(architecture.link_register()?)?;
        let return_address = self.space.without_signature(link);
        let call = branches::call_before(self.space, return_address)?;
        let kept = own.keep(&[architecture.frame_pointer()]);
        let caller = self.frame(
            kept.with_frame(return_address, own.sp()),
            false,
            Trust::FramePointer,
        );
        let is_stale = CallEvidence::of(&call, frame) == CallEvidence::Contradicts
            || caller.function_start() == frame.function_start()
            || self.has_record_with(frame, return_address);
        let caller = self.placed_by_frame_pointer(&caller).unwrap_or(caller);
        (!is_stale && self.trial_unwind(&caller, budget) != StackEnd::Corrupt).then_some(caller)
    }

    /// For a function that saves SVE's registers, gcc 12 gives the frame record's place by the stack
    /// pointer, and then moves that. The frame pointer leads to the record.
    pub(super) fn caller_above_vectors(&self, frame: &Frame) -> Option<Frame> {
        let (own, architecture) = (&frame.registers, frame.registers.architecture());
        let (link, rule) = (architecture.link_register()?, frame.rule.as_ref()?);
        (rule.computes_place_of(link) && !frame.interrupted).then_some(())?;
        let (pointer, top) = (architecture.frame_pointer(), rule.cfa(own, self.memory)?);
        let record = own.get(pointer).filter(|at| (own.sp()..top).contains(at))?;
        let signed = self.memory.word(record.checked_add(8)?)?;
        let return_address = self.space.without_signature(signed);
        branches::call_before(self.space, return_address)?;
        let mut caller = own.keep(&[]).with_frame(return_address, top);
        caller.set(pointer, self.memory.word(record));
        Some(self.frame(caller, false, Trust::FramePointer))
    }

    /// Then the frame pointer is already its own, and no longer its caller's.
    fn has_record_with(&self, frame: &Frame, return_address: u64) -> bool {
        let pointer = (frame.registers).get(frame.registers.architecture().frame_pointer());
        let saved = pointer.and_then(|at| self.memory.word(at.checked_add(8)?));
        saved.map(|it| self.space.without_signature(it)) == Some(return_address)
    }

    /// The caller, supposing that `record` is the innermost one. It has `return_address`, which
    /// follows `call`.
    pub(super) fn caller_by_record(
        &self,
        frame: &Frame,
        record: FrameRecord,
        return_address: u64,
        call: Call,
        trust: Trust,
    ) -> Option<(Frame, CallEvidence)> {
        let architecture = frame.registers.architecture();
        let called = match call {
            Call::To(start) => self.calls_in(start),
            Call::Indirect => Vec::new(),
        };
        // A leaf has no record, so this one is that of the function which has called it.
        let is_leaf = frame.rule.is_some();
        if is_leaf && let Some(caller) = self.caller_of_leaf(frame, &called, return_address, trust)
        {
            return Some((caller, CallEvidence::Confirms));
        }
        let by_callee = called.first().and_then(|&(site, _)| {
            let rule = self.space.place(site - 1)?.unwind_rule()?;
            let depth = rule.depth_of(architecture.link_register()?)?;
            record.return_address_slot.checked_add(depth)
        });
        let sp = by_callee.or(record.end())?;
        let mut registers = frame.registers.keep(&[]).with_frame(return_address, sp);
        let saved = self.memory.word(record.frame_pointer()?);
        registers.set(architecture.frame_pointer(), saved);
        let caller = self.frame(registers, false, trust);
        let placed = by_callee
            .is_none()
            .then(|| self.placed_by_frame_pointer(&caller));
        let evidence = match is_leaf {
            true => CallEvidence::Inconclusive,
            false => CallEvidence::of(&call, frame),
        };
        Some((placed.flatten().unwrap_or(caller), evidence))
    }

    /// At the only one of `calls` that leads to the leaf, if that frame returns to `outer`.
    fn caller_of_leaf(
        &self,
        leaf: &Frame,
        calls: &[(u64, Call)],
        outer: u64,
        trust: Trust,
    ) -> Option<Frame> {
        let is_leafs =
            |(_, call): &&(u64, Call)| CallEvidence::of(call, leaf) == CallEvidence::Confirms;
        let &[&(site, _)] = &Vec::from_iter(calls.iter().filter(is_leafs))[..] else {
            return None;
        };
        let mut own = leaf.registers;
        own.set(own.architecture().link_register()?, Some(site));
        let caller = self.step_from(leaf, &own, trust).ok()?;
        (self.step(&caller).ok()?.registers.pc() == outer).then_some(caller)
    }

    /// The calls of the function at `start`, each with its return address.
    fn calls_in(&self, start: u64) -> Vec<(u64, Call)> {
        let Some(place) = self.space.place(start) else {
            return Vec::new();
        };
        let end = place.unwind_rule().map_or(0, |rule| rule.function.end);
        let code = place
            .code()
            .get(..end.saturating_sub(place.offset) as usize);
        let (code, set) = (
            code.unwrap_or_default(),
            instruction_set(place.binary.elf.architecture()),
        );
        let decode = |at: u64| set.decode(code.get((at - start) as usize..)?, at);
        let all = std::iter::successors(decode(start), |last| decode(last.next));
        let calls = all
            .take(MAX_INSTRUCTIONS)
            .filter(|it| it.flow == Flow::Call);
        calls
            .filter_map(|it| Some((it.next, branches::call_before(self.space, it.next)?)))
            .collect()
    }

    /// The same frame with the stack pointer that fits its frame pointer, by its own rule.
    fn placed_by_frame_pointer(&self, frame: &Frame) -> Option<Frame> {
        let (rule, own): (_, &Registers) = (frame.rule.as_ref()?, &frame.registers);
        let pointer = own.architecture().frame_pointer();
        let top = own.get(pointer)?.checked_add(rule.depth_of(pointer)?)?;
        let sp = top.checked_sub(rule.frame_size(own.architecture())?)?;
        let is_in_stack = self.space.maps.find(own.sp())?.end >= top && sp >= own.sp();
        is_in_stack.then(|| self.frame(own.with_frame(own.pc(), sp), false, frame.trust))
    }
}
