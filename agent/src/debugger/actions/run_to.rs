//! `until` and `advance` with a place.

use whyhang_debugger::stepping::StepPlan;
use whyhang_model::debug::{
    LocationRefusal, LocationSpec, Locking, Refusal, ResumeKind, RunTo, StepRefusal,
};

use super::{locations, python};
use crate::debugger::rank::TracedRank;

/// A rank that runs already gives up its step for this.
pub fn begin(
    rank: &mut TracedRank,
    spec: &LocationSpec,
    how: RunTo,
    locking: Locking,
) -> Result<(), Refusal> {
    let tid = rank.selected_thread().ok_or(StepRefusal::WaveCannotRunTo)?;
    let is_running = rank.run.is_running();
    if is_running {
        rank.refresh_libraries();
    }
    let spec = locations::complete(rank, spec)?;
    let frames = rank.frames(tid).ok_or(Refusal::ThreadNotStopped)?;
    let number = rank.selection.frame_among(frames.logical.len());
    let number = number.unwrap_or(frames.default_frame());
    let (program, targets) = (&rank.program, rank.program.locate(&spec));
    let plan = match python::run_to(rank, &spec, how, (&frames, number))? {
        Some(plan) => plan,
        None if targets.is_empty() => {
            (program.sources).check_could_load(&program.space, &spec, false)?;
            return Err(LocationRefusal::UnknownSource(spec).into());
        }
        None => StepPlan::to_place(targets, how, &frames, number),
    };
    let (run, sources) = (&rank.run, &rank.program.sources);
    (rank.waves).plan_resume(ResumeKind::Continue, locking, run, &rank.selection, sources)?;
    rank.step = Some(plan);
    match is_running {
        true => rank.run.locking = locking,
        false => rank.resume(locking),
    }
    Ok(())
}
