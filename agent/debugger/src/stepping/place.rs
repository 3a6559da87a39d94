//! Running to a place that the user has named, as `until` and `advance` do.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind;
use whyhang_model::Pid;
use whyhang_model::debug::{Cause, RunTo};
use whyhang_target::arch::Registers;

use crate::frames::Frames;
use crate::pending_stop::PendingStop;
use crate::source::ResolvedLocation;

pub struct PlaceGoal {
    targets: Vec<ResolvedLocation>,
    how: RunTo,
    /// That of the frame in which the run began.
    pub cfa: Option<u64>,
    /// The address and the stack pointer that this frame returns to.
    caller: Option<(u64, u64)>,
}

impl PlaceGoal {
    pub fn new(targets: Vec<ResolvedLocation>, how: RunTo, frames: &Frames, number: usize) -> Self {
        let physical = frames.logical.get(number).map_or(0, |it| it.physical);
        let outer = frames.stack.iter().skip(physical);
        let mut real = outer.filter(|frame| frame.registers.sp() != 0);
        let cfa = real.next().and_then(|own| own.cfa(&frames.space.memory));
        // What has called `main` is no place to stop in.
        let has_caller = frames.logical.iter().any(|it| it.physical > physical);
        let caller = real.next().filter(|_| has_caller);
        Self {
            targets,
            how,
            cfa,
            caller: caller.map(|it| (it.registers.pc(), it.registers.sp())),
        }
    }

    pub fn addresses(&self) -> Vec<u64> {
        let targets = self.targets.iter().map(|it| it.address);
        targets.chain(self.caller.map(|it| it.0)).collect()
    }

    /// For the thread at one of the addresses. None if it is to run on.
    pub fn stop(
        &self,
        tid: Pid,
        registers: Registers,
        space: &AddressSpace,
    ) -> Option<PendingStop> {
        let (pc, stop) = (registers.pc(), PendingStop::new(tid, Cause::Step));
        let is_deeper = || {
            let frames = unwind::innermost(1, registers, space, &space.memory).frames;
            let cfa = frames.first().and_then(|it| it.cfa(&space.memory));
            cfa.zip(self.cfa).is_some_and(|(cfa, own)| cfa < own)
        };
        match self.targets.iter().find(|it| it.address == pc) {
            Some(target) if self.how == RunTo::Advance || !is_deeper() => Some(PendingStop {
                hidden: Some(target.hidden),
                source: target.source.clone(),
                ..stop
            }),
            _ => (self.caller)
                .is_some_and(|(address, sp)| pc == address && registers.sp() >= sp)
                .then_some(stop),
        }
    }
}
