//! Whose processes the kernel lets whyhang look at.

use whyhang_agent::doctor::trace_child;

use super::outcome::{Line, Outcome};
use super::part::{self, Part};
use super::trials::{QUICK, Trials};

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
    let sleeper = trials.start(Part::Sleeper.command(trials, &[], &[]));
    let mut sleeper = sleeper.map_err(|error| error.to_string())?;
    let is_ready = |output: String| part::answers(&output).next().is_some();
    trials.wait(QUICK, || is_ready(sleeper.output()) || sleeper.has_ended());
    if !is_ready(sleeper.output()) {
        return Err("the process did not answer".to_owned());
    }
    if let Err(gap) = trace_child(sleeper.pid()) {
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
    let ran = trials.run(attach, QUICK);
    Ok(match ran.failure {
        None => (
            Tracing::AllOwn,
            Outcome::works("a child was read, and so was a process that is no descendant"),
        ),
        Some(_) => judge_refusal(&ran.output).ok_or_else(|| ran.complaint())?,
    })
}

/// From the message of an `attach` that failed, although a child could be traced.
fn judge_refusal(message: &str) -> Option<(Tracing, Outcome)> {
    let (_, cause) = message.trim().split_once("ptrace was refused: ")?;
    let (cause, remedy) = cause.split_once(". ")?;
    let why = format!("a child was read, but `attach` is refused: {cause}");
    let remedy = format!("Start jobs with `whyhang run`. Or: {remedy}");
    Some((Tracing::Descendants, Outcome::problem(why, remedy)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_yama_run_is_the_first_remedy() {
        let message = "whyhang: no rank could be read: ptrace was refused: Yama \
            (kernel.yama.ptrace_scope = 1) lets only ancestors trace. Call prctl.\n";
        let Some((Tracing::Descendants, Outcome::Problem { why, remedy })) = judge_refusal(message)
        else {
            panic!("no problem was found");
        };
        assert!(why.ends_with("ptrace_scope = 1) lets only ancestors trace"));
        assert_eq!(remedy, "Start jobs with `whyhang run`. Or: Call prctl.");
        assert!(judge_refusal("whyhang: the agent was lost. Try again.").is_none());
    }
}
