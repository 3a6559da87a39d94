//! Telling from machine code whether a nap belongs to a loop that polls MPI.
//!
//! `while (!done) { MPI_Test(..); usleep(1000); }` is hardly ever caught in its MPI call, and a
//! counter in it would pass for progress.

use std::collections::HashSet;

use iced_x86::{Decoder, FlowControl, Instruction};
use whyhang_model::{CallKind, ModuleRole, MpiCall};

use super::code::{self, Call};
use super::{Frame, Stack};
use crate::address_space::AddressSpace;

const NAPS: [&str; 4] = ["sleep", "yield", "select", "poll"];
/// How many of the program's frames above the nap, and how many functions below the loop, count.
const DEPTH: usize = 3;
const MAX_INSTRUCTIONS: usize = 20_000;

pub fn naps_between_polls(stack: &Stack, space: &AddressSpace) -> bool {
    let role = |frame: &&Frame| frame.place.as_ref().map(|place| place.binary.module.role);
    let in_runtime = stack
        .frames
        .iter()
        .take_while(|frame| role(frame) == Some(ModuleRole::Runtime));
    let is_nap = |frame: &Frame| {
        let function = frame.place.as_ref().and_then(|place| place.function());
        function.is_some_and(|f| NAPS.iter().any(|nap| f.name.ends_with(nap.as_bytes())))
    };
    let above = &stack.frames[in_runtime.clone().count()..];
    let mut program = above
        .iter()
        .take_while(|frame| role(frame) == Some(ModuleRole::Program))
        .take(DEPTH);
    let mut search = LoopSearch {
        space,
        budget: MAX_INSTRUCTIONS,
    };
    in_runtime.into_iter().any(is_nap)
        && program.any(|frame| search.loops_through_poll(frame.registers.pc()))
}

struct LoopSearch<'a> {
    space: &'a AddressSpace,
    budget: usize,
}

impl LoopSearch<'_> {
    /// Whether a way leads from `start` back to it with a poll on it, and no other communication.
    fn loops_through_poll(&mut self, start: u64) -> bool {
        let (mut seen, mut pending) = (HashSet::new(), vec![(start, false)]);
        while let Some((at, mut polled)) = pending.pop() {
            if at == start && polled {
                return true;
            }
            let Some(instruction) = seen.insert((at, polled)).then(|| self.decode(at)).flatten()
            else {
                continue;
            };
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Next => pending.push((next, polled)),
                FlowControl::UnconditionalBranch => pending.push((target, polled)),
                FlowControl::ConditionalBranch => {
                    pending.extend([(target, polled), (next, polled)])
                }
                FlowControl::Call | FlowControl::IndirectCall => {
                    let kind = self.kind_of_call(next, DEPTH);
                    polled |= kind == CallKind::Polling;
                    pending.extend((kind != CallKind::Communicating).then_some((next, polled)));
                }
                _ => {}
            }
        }
        false
    }

    /// The weightiest kind of MPI call that the call before `return_address` leads to.
    fn kind_of_call(&mut self, return_address: u64, depth: usize) -> CallKind {
        let mut kind = || {
            let Call::To(start) = code::call_before(self.space, return_address)? else {
                return None;
            };
            let place = self.space.place(start)?;
            let function = place.function()?;
            if place.binary.module.role == ModuleRole::Mpi {
                return Some(MpiCall::from_symbol(&String::from_utf8_lossy(function.name))?.kind());
            }
            let is_programs = place.binary.module.role == ModuleRole::Program;
            let (depth, mut at, mut kind) = (
                depth.checked_sub(1).filter(|_| is_programs)?,
                start,
                CallKind::Local,
            );
            while at - start < function.size {
                let instruction = self.decode(at)?;
                at = instruction.next_ip();
                if matches!(
                    instruction.flow_control(),
                    FlowControl::Call | FlowControl::IndirectCall
                ) {
                    kind = kind.max(self.kind_of_call(at, depth));
                }
            }
            Some(kind)
        };
        kind().unwrap_or(CallKind::Local)
    }

    fn decode(&mut self, at: u64) -> Option<Instruction> {
        self.budget = self.budget.checked_sub(1)?;
        let place = self.space.place(at)?;
        let instruction = Decoder::with_ip(64, place.code(), at, 0).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }
}
