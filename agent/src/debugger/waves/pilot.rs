//! Leading one wave to the next instruction, line or caller. Lines are stepped by instructions,
//! and calls are run to a breakpoint where they return.

use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_gpu::amd::control::{Gpu, Pilot, Reason, StackFrame};
use whyhang_model::debug::ResumeKind;

use crate::debugger::line_step::{LineStep, Manner, Verdict};
use crate::debugger::{functions, places};

pub struct OneInstruction;

pub struct LinePilot {
    /// Without one, the command ends at the goal.
    line: Option<LineStep>,
    goal: Option<Goal>,
    /// The way back from the call that the last single step has made.
    call: Option<Goal>,
}

/// A recursive function comes to the same address in deeper frames too.
#[derive(Clone, Copy, Default)]
struct Goal {
    address: u64,
    highest_stack_pointer: Option<u32>,
    most_frames: Option<usize>,
}

impl Pilot for OneInstruction {
    fn awaited(&self) -> Option<u64> {
        None
    }

    fn advance(&mut self, _: &mut Gpu, _: u64, _: u64) -> Option<Reason> {
        Some(Reason::Instruction)
    }
}

impl Goal {
    /// The return to `stack[depth]`.
    fn back_in(gpu: &Gpu, wave: u64, stack: &[StackFrame], depth: usize) -> Option<Self> {
        Some(Self {
            address: gpu.return_address(wave, stack.get(depth)?.address)?,
            highest_stack_pointer: None,
            most_frames: Some(stack.len() - depth),
        })
    }

    fn is_reached(&self, gpu: &mut Gpu, wave: u64, pc: u64) -> bool {
        pc == self.address
            && (self.highest_stack_pointer).is_none_or(|it| gpu.stack_pointer(wave) <= Some(it))
            && (self.most_frames).is_none_or(|it| gpu.stack(wave).is_ok_and(|all| all.len() <= it))
    }
}

fn line_step(place: Option<&BinaryAddress>, below: usize, manner: Manner) -> Option<LineStep> {
    Some(LineStep::new(
        place?,
        places::code_at(place?)?,
        below,
        manner,
    ))
}

impl LinePilot {
    /// From the frame at `depth` of the wave's stack that has `below` calls inlined into it.
    pub fn new(
        gpu: &mut Gpu,
        wave: u64,
        pace: ResumeKind,
        (depth, below): (usize, usize),
    ) -> Result<Self, String> {
        const NO_CALLER: &str =
            "The wave has no known caller to return to. Use `next` or a breakpoint.";
        let stack = gpu.stack(wave).map_err(super::explain)?;
        let manner = match pace {
            ResumeKind::Finish => Manner::Out,
            ResumeKind::Step => Manner::Into,
            _ => Manner::Over,
        };
        let line = line_step(
            stack.get(depth).and_then(|it| it.place.as_ref()),
            below,
            manner,
        );
        let (line, depth) =
            match (line, manner) {
                (Some(line), _) if manner != Manner::Out || line.functions.len() > 1 => {
                    (Some(line), depth)
                }
                (_, Manner::Out) => (None, depth + 1),
                _ => return Err(
                    "The kernel has no line information here. Build it with -g, or use `stepi`."
                        .into(),
                ),
            };
        let (goal, call) = (None, None);
        let mut pilot = Self { line, goal, call };
        match depth {
            0 => pilot.look_ahead(gpu, wave, stack[0].address),
            _ => pilot.goal = Some(Goal::back_in(gpu, wave, &stack, depth).ok_or(NO_CALLER)?),
        }
        Ok(pilot)
    }

    /// Prepares for a call at `pc`.
    fn look_ahead(&mut self, gpu: &Gpu, wave: u64, pc: u64) {
        let way_back = gpu.return_address(wave, pc).map(|address| Goal {
            address,
            highest_stack_pointer: gpu.stack_pointer(wave),
            most_frames: None,
        });
        match self.line.as_ref().map(|line| line.manner) {
            Some(Manner::Into) => self.call = way_back,
            _ => self.goal = way_back,
        }
    }

    /// For a wave at the first instruction of a function.
    fn enter(&mut self, frame: &StackFrame, way_back: Goal) -> Option<Reason> {
        let Some(place) = frame
            .place
            .as_ref()
            .filter(|it| places::code_at(it).is_some())
        else {
            self.goal = Some(way_back);
            return None;
        };
        let prologue = functions::function_target(&place.binary, place.offset)
            .offset
            .wrapping_sub(place.offset);
        let address = frame.address.wrapping_add(prologue);
        (self.line, self.goal) = (
            None,
            Some(Goal {
                address,
                ..Goal::default()
            }),
        );
        (prologue == 0).then_some(Reason::Step(None))
    }
}

impl Pilot for LinePilot {
    fn awaited(&self) -> Option<u64> {
        Some(self.goal?.address)
    }

    fn advance(&mut self, gpu: &mut Gpu, wave: u64, pc: u64) -> Option<Reason> {
        if self
            .goal
            .is_some_and(|goal| !goal.is_reached(gpu, wave, pc))
        {
            return None;
        }
        self.goal = None;
        let frame = gpu.frame(pc);
        if let Some(way_back) = self.call.take() {
            return self.enter(&frame, way_back);
        }
        let (Some(line), Some(place)) = (&mut self.line, &frame.place) else {
            return Some(Reason::Step(None));
        };
        if line.binary.id != place.binary.id || !line.is_in_function(place.offset) {
            // The function has returned, and stepping goes on in its caller.
            let caller =
                line_step(Some(place), 0, line.manner).filter(|_| line.manner != Manner::Out);
            let Some(caller) = caller else {
                return Some(Reason::Step(None));
            };
            *line = caller;
            line.adopt(place.offset);
            (line.line, line.row) = (None, None);
        }
        let row = line.row_of(place.offset);
        if row.is_none() || row != line.row {
            match line.verdict(place.offset) {
                Verdict::Stop { hidden } => return Some(Reason::Step(Some(hidden))),
                Verdict::Adopt => line.adopt(place.offset),
                Verdict::GoOn => {}
            }
        }
        line.row = row;
        self.look_ahead(gpu, wave, pc);
        None
    }
}
