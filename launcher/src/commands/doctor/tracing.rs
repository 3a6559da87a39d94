//! Whose processes the kernel lets whyhang look at.

use whyhang_agent::doctor::trace;
use whyhang_analysis::wording::gaps::Explanation;
use whyhang_analysis::wording::gaps::process::explain_refusal;
use whyhang_model::gap::{ProcessReason, Reason};

use super::outcome::{Line, Outcome};
use super::probe::{self, Probe};
use super::trials::{SHORT_TIMEOUT, Trials};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tracing {
    Nothing,
    /// As under Yama's scope 1, where the recorder lets `run` in.
    Descendants,
    AllOwn,
}

pub fn check(trials: &Trials) -> (Tracing, Line) {
    let (tracing, outcome) = try_both(trials).unwrap_or_else(|why| {
        let why = format!("whyhang cannot start itself, as it must for its agents: {why}");
        let remedy = "Check `ulimit -u` and `ulimit -v`, and that its file is still there.";
        (Tracing::Nothing, Outcome::problem(why, remedy))
    });
    (tracing, outcome.of("ptrace"))
}

fn try_both(trials: &Trials) -> Result<(Tracing, Outcome), String> {
    let sleeper = trials.start(Probe::Sleeper.command(trials, &[], &[]));
    let mut sleeper = sleeper.map_err(|error| error.to_string())?;
    let is_ready = |output: String| probe::answers(&output).next().is_some();
    trials.wait(SHORT_TIMEOUT, || {
        is_ready(sleeper.output()) || sleeper.has_ended()
    });
    if !is_ready(sleeper.output()) {
        return Err("the process did not answer".to_owned());
    }
    if let Err(gap) = trace(sleeper.pid()) {
        return Ok((Tracing::Nothing, Outcome::from(&gap)));
    }
    // This agent is no ancestor of the sleeper, just as it is none of a job's ranks.
    let mut attach = trials.command(&trials.program);
    attach.args([
        "attach",
        "--samples=1",
        "--pids",
        &sleeper.pid().to_string(),
    ]);
    let trial = trials.run(attach, SHORT_TIMEOUT);
    Ok(match trial.failure {
        None => (
            Tracing::AllOwn,
            Outcome::works("a child was read, and so was a process that is no descendant"),
        ),
        Some(_) => probe::why_untraceable(trials, sleeper.pid())
            .and_then(judge_refusal)
            .ok_or_else(|| trial.complaint())?,
    })
}

/// For an `attach` that failed, although a child could be traced.
fn judge_refusal(reason: Reason) -> Option<(Tracing, Outcome)> {
    let Reason::Process(ProcessReason::PtraceRefused(refusal)) = reason else {
        return None;
    };
    let Explanation { why: cause, remedy } = explain_refusal(&refusal);
    let why = format!("a child was read, but `attach` is refused: {cause}");
    let remedy = format!("Start jobs with `whyhang run`. Or: {remedy}");
    Some((Tracing::Descendants, Outcome::problem(why, remedy)))
}

#[cfg(test)]
mod tests {
    use whyhang_model::gap::PtraceRefusal;

    use super::*;

    #[test]
    fn under_yama_run_is_the_first_remedy() {
        let yama = ProcessReason::PtraceRefused(PtraceRefusal::YamaAncestorsOnly);
        let Some((Tracing::Descendants, Outcome::Problem { why, remedy })) =
            judge_refusal(yama.into())
        else {
            panic!("no problem was found");
        };
        assert!(why.ends_with("ptrace_scope = 1) lets only a process's ancestors trace it"));
        assert!(remedy.starts_with("Start jobs with `whyhang run`. Or: Call prctl("));
        assert!(judge_refusal(ProcessReason::Exited.into()).is_none());
    }
}
