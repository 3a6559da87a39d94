//! The actions in Python frames, and on places in Python code.

use std::rc::Rc;

use whyhang_debugger::frames::Frames;
use whyhang_debugger::scripts::{self, ScriptPlaces};
use whyhang_debugger::source::{self, files};
use whyhang_debugger::stepping::StepPlan;
use whyhang_debugger::stepping::script::ScriptStep;
use whyhang_model::debug::inspection::Inspection;
use whyhang_model::debug::{
    Action, Breakpoint, EvalError, Fact, LocationRefusal, LocationSpec, NameKind, PythonRefusal,
    Refusal, ResumeKind, RunTo, Trigger,
};
use whyhang_python::debugging::{Scope, ScriptExpression, ScriptFrame};

use super::values;
use crate::debugger::rank::TracedRank;

/// None unless the action is about values, and the selected frame is Python's.
pub fn on_values(rank: &TracedRank, action: &Action) -> Option<Result<Vec<Fact>, Refusal>> {
    rank.program.python.as_ref()?;
    // Registers, memory, and names such as `'solver.c'::steps` are those of the compiled code.
    let is_native = |text: &str| {
        text.contains("::") && !text.contains('[') || text.replace("$rank", "").contains('$')
    };
    let names_variable = |text: &str| {
        let first = text.split_whitespace().find(|it| !it.starts_with('/'));
        !is_native(text) && first.is_some_and(|it| it.starts_with(char::is_alphabetic))
    };
    let work: &dyn Fn(&Scope) -> Result<Vec<Fact>, Refusal> = match action {
        Action::Print(text) | Action::Assign(text)
            if is_native(text) && ScriptExpression::parse(text).is_err() =>
        {
            return None;
        }
        Action::Inspect(Inspection::Memory(text)) if names_variable(text) => {
            &|_| Err(PythonRefusal::NativeOnly.into())
        }
        Action::Inspect(Inspection::Memory(..)) => return None,
        Action::Print(text) => &|scope| {
            Ok(values::listed([(
                "",
                scope.value(&ScriptExpression::parse(text)?)?,
            )]))
        },
        Action::Holds(text) => &|scope| {
            Ok(vec![Fact::Holds(
                scope.holds(&ScriptExpression::parse(text)?)?,
            )])
        },
        Action::Inspect(inspection) => &|scope| Ok(scope.inspect(inspection)?),
        Action::Locals | Action::Arguments => &|scope| {
            let all = scope.variables(*action == Action::Arguments)?;
            Ok(if all.is_empty() {
                vec![Fact::Done]
            } else {
                values::listed(all)
            })
        },
        Action::Assign(text) => &|scope| {
            let (address, bytes) = scope.assignment(text)?;
            rank.patches
                .write(address, &bytes)
                .map_err(|_| EvalError::Unreadable(address))?;
            Ok(vec![Fact::Done])
        },
        Action::Names(NameKind::Variable, prefix) => {
            &|scope| Ok(super::names(scope.completions(prefix)?, prefix))
        }
        Action::Set(Breakpoint {
            trigger: Trigger::Change(text) | Trigger::Read(text) | Trigger::Access(text),
            ..
        }) if !is_native(text) && !text.trim_start().starts_with('*') => {
            &|_| Err(PythonRefusal::NativeOnly.into())
        }
        _ => return None,
    };
    let (frames, number) = rank.selected_frame().ok()?;
    Some(work(&frames.scope(number)?))
}

/// Those of the selected thread.
fn frames(rank: &TracedRank) -> Vec<ScriptFrame> {
    let frames = rank
        .program
        .python
        .as_ref()
        .and_then(|_| rank.frames(rank.selection.thread));
    frames
        .iter()
        .flat_map(|it| it.scripts_from(0))
        .cloned()
        .collect()
}

pub fn places(
    rank: &TracedRank,
    spec: &LocationSpec,
) -> Result<Option<ScriptPlaces>, LocationRefusal> {
    ScriptPlaces::find(spec, &rank.program, &frames(rank))
}

/// Those in the user's files.
pub fn function_names(rank: &TracedRank) -> Vec<String> {
    let (program, files) = (&rank.program, &rank.program.sources.scripts);
    let paths = scripts::paths(program, &frames(rank), None);
    let of = |python| {
        paths
            .iter()
            .flat_map(move |it| files.function_names(python, it))
    };
    program.python.as_deref().into_iter().flat_map(of).collect()
}

/// The path and the lines of the Python file that `spec` lies in, and its line there.
pub fn source_at(rank: &TracedRank, spec: &LocationSpec) -> Option<(String, Rc<[String]>, u32)> {
    let (program, python) = (&rank.program, rank.program.python.as_ref()?);
    let (path, line) = match spec {
        LocationSpec::Line { file, line } => {
            let frames = frames(rank);
            let is_on_stack = frames
                .iter()
                .any(|it| Some(&*it.line.path) == file.as_deref());
            (source::is_python(spec) || is_on_stack).then_some(())?;
            (
                scripts::paths(program, &frames, file.as_deref())
                    .into_iter()
                    .next()?,
                *line,
            )
        }
        _ => {
            let target = places(rank, spec).ok()??.targets.into_iter().next()?;
            (target.path, target.lines[0])
        }
    };
    let lines = files::lines(&program.sources.scripts.text(python, &path)?);
    Some((path, lines, line))
}

/// None if the step is one through compiled code.
pub fn step(
    rank: &TracedRank,
    kind: ResumeKind,
    frames: &Frames,
) -> Result<Option<StepPlan>, Refusal> {
    let chosen = rank.selection.frame_among(frames.logical.len());
    let step = ScriptStep::begin(kind, frames, chosen, &rank.program)?;
    step.map(|it| plan(rank, frames, it)).transpose()
}

/// None if the place is not in Python code. `number` is the selected frame's.
pub fn run_to(
    rank: &TracedRank,
    spec: &LocationSpec,
    how: RunTo,
    (frames, number): (&Frames, usize),
) -> Result<Option<StepPlan>, Refusal> {
    let places = places(rank, spec)?.filter(|it| !it.targets.is_empty());
    let step = places.map(|it| ScriptStep::to_place(it, how, frames.scripts_from(number).next()));
    step.map(|it| plan(rank, frames, it)).transpose()
}

fn plan(rank: &TracedRank, frames: &Frames, step: ScriptStep) -> Result<StepPlan, Refusal> {
    rank.program.trace_table().ok_or(PythonRefusal::NotTraced)?;
    Ok(StepPlan::in_script(frames.tid(), step))
}
