//! Steps through Python lines. The recorder's trace function says when one may be over.

use whyhang_model::debug::{Cause, ResumeKind, RunTo, StepRefusal};
use whyhang_model::{ModuleRole, Pid};
use whyhang_python::debugging::ScriptFrame;
use whyhang_recorder_abi::python::trace_table::{ENDS_STEP, Filter, Step};
use whyhang_target::process::namespaces::inner_id;

use super::{Motion, StepGoal, StepPlan, StepProgress};
use crate::frames::Frames;
use crate::pending_stop::PendingStop;
use crate::program::RankProgram;
use crate::scripts::ScriptPlaces;

const ALL_LINES: [u32; 2] = [0, u32::MAX];

pub struct ScriptStep {
    pub step: Step,
    kind: ResumeKind,
    /// For `advance` and `until` with a place.
    goal: Option<(ScriptPlaces, RunTo)>,
}

impl StepPlan {
    pub fn in_script(tid: Pid, script: ScriptStep) -> Self {
        Self {
            script: Some(script),
            ..Self::new(tid, StepGoal::Instruction, Motion::RunTo(Vec::new()))
        }
    }
}

impl ScriptStep {
    /// None if the step is one through compiled code. `chosen` is the frame that the user picked.
    pub fn begin(
        kind: ResumeKind,
        frames: &Frames,
        chosen: Option<usize>,
        program: &RankProgram,
    ) -> Result<Option<Self>, StepRefusal> {
        let number = chosen.unwrap_or(frames.default_frame());
        let first = (number..frames.logical.len()).find(|&it| frames.logical[it].has_line);
        let Some((first, frame)) = first.and_then(|it| Some((it, frames.script(it)?))) else {
            return Ok(None);
        };
        let kind = match kind {
            ResumeKind::Instruction | ResumeKind::Continue => return Ok(None),
            // Compiled code returns to no line, but into the interpreter.
            ResumeKind::Finish if first > chosen.unwrap_or(0) => ResumeKind::Next,
            ResumeKind::Finish if frames.scripts_from(first + 1).next().is_none() => {
                return Err(StepRefusal::NoCaller);
            }
            other => other,
        };
        Ok(Some(Self::new(kind, frames.tid(), frame, program)))
    }

    /// It also ends when `frame` does.
    pub fn to_place(places: ScriptPlaces, how: RunTo, frame: Option<&ScriptFrame>) -> Self {
        let step = Step {
            frame: frame.map_or(0, ScriptFrame::address),
            lines: ALL_LINES,
            entering_thread: 0,
        };
        Self {
            step,
            kind: ResumeKind::Finish,
            goal: Some((places, how)),
        }
    }

    fn new(kind: ResumeKind, tid: Pid, frame: &ScriptFrame, program: &RankProgram) -> Self {
        let statement = |python| program.sources.scripts.statement(python, &frame.line);
        let own = program.python.as_deref().map_or(ALL_LINES, statement);
        let step = Step {
            frame: frame.address(),
            lines: match kind {
                ResumeKind::Finish => ALL_LINES,
                ResumeKind::Until => [0, own[1]],
                _ => own,
            },
            entering_thread: if kind == ResumeKind::Step {
                inner_id(tid).0 as u64
            } else {
                0
            },
        };
        Self {
            step,
            kind,
            goal: None,
        }
    }

    pub fn filters(&self) -> Vec<Filter> {
        self.goal.iter().flat_map(|it| it.0.filters()).collect()
    }

    /// Whether it ends at the line that the stepped thread is about to run.
    pub fn ends_at(&mut self, frame: &ScriptFrame, flags: u64, program: &RankProgram) -> bool {
        match &mut self.goal {
            Some((places, how)) => {
                let is_own = *how == RunTo::Advance || frame.address() == self.step.frame;
                places.is_reached(frame, flags, program, true) && is_own
            }
            None => flags & ENDS_STEP != 0,
        }
    }

    /// For a thread whose stepped frame has ended with `value`, which is null after an exception.
    pub fn leave(&mut self, frames: &Frames, value: u64, program: &RankProgram) -> StepProgress {
        if self.kind == ResumeKind::Finish && frames.scripts_from(0).next().is_some() {
            let mut stop = PendingStop::new(frames.tid(), Cause::Step);
            let scope = frames.scope(frames.default_frame());
            let scope = scope.filter(|_| value != 0 && self.goal.is_none());
            (stop.values).extend(scope.map(|it| ("Value returned", it.value_of(value))));
            return StepProgress::Done(stop);
        }
        match frames
            .scripts_from(0)
            .find(|it| it.role() == ModuleRole::Program)
        {
            Some(caller) => {
                let kind = if self.kind == ResumeKind::Step {
                    ResumeKind::Step
                } else {
                    ResumeKind::Next
                };
                *self = Self::new(kind, frames.tid(), caller, program);
                StepProgress::Underway
            }
            None => StepProgress::Abandoned,
        }
    }
}
