//! A rank's Python: finding it, telling the recorder where to stop, and judging those stops.

use std::rc::Rc;

use whyhang_debugger::frames::{Frames, StopPosition};
use whyhang_debugger::pending_stop::PendingStop;
use whyhang_debugger::program::RankProgram;
use whyhang_debugger::stepping::StepProgress;
use whyhang_model::Pid;
use whyhang_model::debug::{Cause, Fatality};
use whyhang_python::debugging::{Hook, PythonProgram};
use whyhang_recorder_abi::python::trace_table::Step;
use whyhang_target::arch::{Registers, debugging};

use super::TracedRank;
use crate::discovery;

/// The recorder's, and the first of the interpreter's.
const NATIVE_FRAMES: usize = 8;

/// Call it whenever the rank's code has changed.
pub fn find(program: &mut RankProgram) {
    let (space, process) = (&program.space, program.process);
    let found = || PythonProgram::find(space, process, || discovery::size_of_world(process));
    program.python = program.python.take().or_else(|| found().map(Rc::new));
}

/// For a rank that is about to run. Gives the addresses that need breakpoints.
pub fn prepare_to_resume(rank: &mut TracedRank) -> Vec<u64> {
    let (Some(table), Some(python)) = (rank.program.trace_table(), &rank.program.python) else {
        return Vec::new();
    };
    let step = rank.step.as_ref().and_then(|it| it.script.as_ref());
    let mut filters = rank.breakpoints.script_filters();
    filters.extend(step.iter().flat_map(|it| it.filters()));
    let step = step.map_or(Step::NONE, |it| it.step);
    rank.trace_writer
        .write(table, step, &filters, &rank.patches);
    python.hook_addresses().collect()
}

/// For a thread that has come to one of the recorder's hooks.
pub fn stop(
    rank: &mut TracedRank,
    tid: Pid,
    registers: Registers,
    hook: Hook,
) -> Option<PendingStop> {
    let (program, detail) = (&rank.program, debugging::argument(&registers, 1)?);
    let position = StopPosition::at(tid, registers.pc());
    let frames = Frames::unwind(program, registers, &position, NATIVE_FRAMES);
    let step = rank.step.as_mut().filter(|it| it.tid == tid);
    let step = step.and_then(|it| it.script.as_mut());
    match hook {
        Hook::Line => rank
            .breakpoints
            .script_hit(&frames, detail, program)
            .or_else(|| {
                let ends = step?.ends_at(frames.script(0)?, detail, program);
                ends.then(|| PendingStop::new(tid, Cause::Step))
            }),
        Hook::Return => match step?.leave(&frames, detail, program) {
            StepProgress::Underway => None,
            StepProgress::Done(stop) => Some(stop),
            StepProgress::Abandoned => rank.step.take().and(None),
        },
        Hook::Uncaught => {
            let (class, message) = program.python.as_ref()?.uncaught(&program.space)?;
            rank.fatal.is_dying = true;
            let fatality = Fatality::PythonException { class, message };
            Some(PendingStop::new(tid, Cause::Fatal(fatality)))
        }
    }
}
