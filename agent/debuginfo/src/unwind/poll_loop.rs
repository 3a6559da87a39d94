//! Telling from machine code whether a sleep belongs to a loop that polls MPI.
//!
//! `while (!done) { MPI_Test(..); usleep(1000); }` is hardly ever caught in its MPI call, and a
//! counter in it would pass for progress.

use std::collections::HashSet;

use whyhang_model::{CallKind, ModuleRole, MpiCall};

use super::branches::{self, Call};
use super::{Frame, Stack};
use crate::address_space::AddressSpace;
use crate::arch::{Flow, Instruction, instruction_set};

const SLEEP_FUNCTIONS: [&str; 4] = ["sleep", "yield", "select", "poll"];
/// How many of the program's frames above the sleep, and how many functions below the loop, count.
const DEPTH: usize = 3;
const MAX_INSTRUCTIONS: usize = 20_000;

pub fn naps_between_polls(stack: &Stack, space: &AddressSpace) -> bool {
    let role = |frame: &&Frame| frame.place.as_ref().map(|place| place.binary.module.role);
    let in_runtime = stack
        .frames
        .iter()
        .take_while(|frame| role(frame) == Some(ModuleRole::Runtime));
    let is_sleep = |frame: &Frame| {
        let function = frame.place.as_ref().and_then(|place| place.function());
        function.is_some_and(|f| {
            SLEEP_FUNCTIONS
                .iter()
                .any(|name| f.name.ends_with(name.as_bytes()))
        })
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
    in_runtime.into_iter().any(is_sleep)
        && program.any(|frame| search.loops_through_poll(frame.registers.pc()))
}

struct LoopSearch<'a> {
    space: &'a AddressSpace,
    budget: usize,
}

impl LoopSearch<'_> {
    /// Whether a path leads from `start` back to it with a poll on it, and no other communication.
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
            let next = instruction.next;
            match instruction.flow {
                Flow::Next => pending.push((next, polled)),
                Flow::Jump(target) => pending.push((target, polled)),
                Flow::ConditionalJump(target) => pending.extend([(target, polled), (next, polled)]),
                Flow::Call => {
                    let kind = self.kind_of_call(next, DEPTH);
                    polled |= kind == CallKind::Polling;
                    pending.extend((kind != CallKind::Communicating).then_some((next, polled)));
                }
                Flow::Other => {}
            }
        }
        false
    }

    /// The most significant kind of MPI call that the call before `return_address` leads to.
    fn kind_of_call(&mut self, return_address: u64, depth: usize) -> CallKind {
        let mut kind = || {
            let Call::To(start) = branches::call_before(self.space, return_address)? else {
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
                at = instruction.next;
                if instruction.flow == Flow::Call {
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
        instruction_set(place.binary.elf.architecture()).decode(place.code(), at)
    }
}
