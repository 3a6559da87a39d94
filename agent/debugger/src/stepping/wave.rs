//! Taking one wave to the next instruction, line or caller. Lines are stepped by instructions,
//! and calls are run to a breakpoint where they return.

use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_gpu::amd::control::{AmdError, Gpu, StackFrame, WaveStepper, WaveStopReason};
use whyhang_model::debug::{GpuRefusal, Refusal, ResumeKind, StepRefusal};

use super::line::{LineDecision, LineStep, StepMode};
use crate::source::{self, functions};

pub fn out_of_reach(error: AmdError) -> Refusal {
    GpuRefusal::Unreachable(error.gap().reason.into()).into()
}

pub struct InstructionStepper;

pub struct LineStepper {
    /// Without one, the command ends at the goal.
    line: Option<LineStep>,
    goal: Option<WaveGoal>,
    /// The return from the call that the last single step has made.
    call: Option<WaveGoal>,
}

/// A recursive function comes to the same address in deeper frames too.
#[derive(Clone, Copy, Default)]
struct WaveGoal {
    address: u64,
    highest_stack_pointer: Option<u32>,
    most_frames: Option<usize>,
}

impl WaveStepper for InstructionStepper {
    fn awaited(&self) -> Option<u64> {
        None
    }

    fn advance(&mut self, _: &mut Gpu, _: u64, _: u64) -> Option<WaveStopReason> {
        Some(WaveStopReason::Instruction)
    }
}

impl WaveGoal {
    /// The return to `stack[depth]`.
    fn return_to(gpu: &Gpu, wave: u64, stack: &[StackFrame], depth: usize) -> Option<Self> {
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

fn line_step(place: Option<&BinaryAddress>, below: usize, mode: StepMode) -> Option<LineStep> {
    Some(LineStep::new(place?, source::code_at(place?)?, below, mode))
}

impl LineStepper {
    /// From the frame at `depth` of the wave's stack that has `below` calls inlined into it.
    pub fn new(
        gpu: &mut Gpu,
        wave: u64,
        kind: ResumeKind,
        (depth, below): (usize, usize),
    ) -> Result<Self, Refusal> {
        let stack = gpu.stack(wave).map_err(out_of_reach)?;
        let mode = match kind {
            ResumeKind::Finish => StepMode::Out,
            ResumeKind::Step => StepMode::Into,
            _ => StepMode::Over,
        };
        let line = line_step(
            stack.get(depth).and_then(|it| it.place.as_ref()),
            below,
            mode,
        );
        let (line, depth) = match (line, mode) {
            (Some(line), _) if mode != StepMode::Out || line.functions.len() > 1 => {
                (Some(line), depth)
            }
            (_, StepMode::Out) => (None, depth + 1),
            _ => return Err(StepRefusal::NoKernelLines.into()),
        };
        let (goal, call) = (None, None);
        let mut stepper = Self { line, goal, call };
        match depth {
            0 => stepper.look_ahead(gpu, wave, stack[0].address),
            _ => {
                stepper.goal = Some(
                    WaveGoal::return_to(gpu, wave, &stack, depth)
                        .ok_or(StepRefusal::UnknownWaveCaller)?,
                )
            }
        }
        Ok(stepper)
    }

    /// Prepares for a call at `pc`.
    fn look_ahead(&mut self, gpu: &Gpu, wave: u64, pc: u64) {
        let on_return = gpu.return_address(wave, pc).map(|address| WaveGoal {
            address,
            highest_stack_pointer: gpu.stack_pointer(wave),
            most_frames: None,
        });
        match self.line.as_ref().map(|line| line.mode) {
            Some(StepMode::Into) => self.call = on_return,
            _ => self.goal = on_return,
        }
    }

    /// For a wave at the first instruction of a function.
    fn enter(&mut self, frame: &StackFrame, on_return: WaveGoal) -> Option<WaveStopReason> {
        let Some(place) = frame
            .place
            .as_ref()
            .filter(|it| source::code_at(it).is_some())
        else {
            self.goal = Some(on_return);
            return None;
        };
        let prologue = functions::first_statement(&place.binary, place.offset)
            .offset
            .wrapping_sub(place.offset);
        let address = frame.address.wrapping_add(prologue);
        (self.line, self.goal) = (
            None,
            Some(WaveGoal {
                address,
                ..WaveGoal::default()
            }),
        );
        (prologue == 0).then_some(WaveStopReason::Step(None))
    }
}

impl WaveStepper for LineStepper {
    fn awaited(&self) -> Option<u64> {
        Some(self.goal?.address)
    }

    fn advance(&mut self, gpu: &mut Gpu, wave: u64, pc: u64) -> Option<WaveStopReason> {
        if self
            .goal
            .is_some_and(|goal| !goal.is_reached(gpu, wave, pc))
        {
            return None;
        }
        self.goal = None;
        let frame = gpu.frame(pc);
        if let Some(on_return) = self.call.take() {
            return self.enter(&frame, on_return);
        }
        let (Some(line), Some(place)) = (&mut self.line, &frame.place) else {
            return Some(WaveStopReason::Step(None));
        };
        if line.binary.id != place.binary.id || !line.is_in_function(place.offset) {
            // The function has returned, and stepping goes on in its caller.
            let caller =
                line_step(Some(place), 0, line.mode).filter(|_| line.mode != StepMode::Out);
            let Some(caller) = caller else {
                return Some(WaveStopReason::Step(None));
            };
            *line = caller;
            line.switch_line(place.offset);
            (line.line, line.row) = (None, None);
        }
        let row = line.row_of(place.offset);
        if row.is_none() || row != line.row {
            match line.decide(place.offset) {
                LineDecision::Stop { hidden } => return Some(WaveStopReason::Step(Some(hidden))),
                LineDecision::SwitchLine => line.switch_line(place.offset),
                LineDecision::Continue => {}
            }
        }
        line.row = row;
        self.look_ahead(gpu, wave, pc);
        None
    }
}
