//! Why a debugger's action was not carried out, and its other remarks. No sentence names a rank.

mod expressions;
mod gpu;
mod locations;
mod python;

use whyhang_model::debug::{Loss, Refusal, StepRefusal};

pub use self::expressions::with_errors_inline;
pub use self::gpu::{note, waves_unreachable};
use super::gaps;

pub fn refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::AgentCannotDebug(error) => {
            format!("the agent cannot debug: {error}. Check `ulimit -u` and `ulimit -n`")
        }
        Refusal::Running => "Running. `interrupt` stops a rank.".into(),
        Refusal::NoSuchThread => "There is no such thread. `info threads` lists them.".into(),
        Refusal::ThreadNotStopped => {
            "The thread cannot be stopped, or has ended. Choose another with `thread`.".into()
        }
        Refusal::UninterruptibleThread => {
            "A thread is in uninterruptible sleep, so gdb would hang. Try again later.".into()
        }
        Refusal::NoSuchFrame { last } => format!("The frames are numbered from 0 to {last}."),
        Refusal::OutermostFrame => "This is the outermost frame; `down` leads back.".into(),
        Refusal::InnermostFrame => "This is the innermost frame; `up` leads to its caller.".into(),
        Refusal::NotWritable => {
            "The place of the left side cannot be written. Check it with `print &`.".into()
        }
        Refusal::TooManyWatchedWords(0) => {
            "The kernel gives no hardware watchpoints on this host. Use `break ... if`.".into()
        }
        Refusal::TooManyWatchedWords(count) => format!(
            "The processor watches {count} aligned pieces of up to 8 bytes in all. \
             Watch one element or member, or delete another watchpoint."
        ),
        Refusal::NoInvalidTrap => {
            "`catch nan` needs a processor that can trap invalid operations. Most Arm processors \
             cannot, and this host's is one of them. Use `watch X if isnan(X)`."
                .into()
        }
        Refusal::NoHardwareWatchpoint(error) => {
            format!("The kernel gives no hardware watchpoint there ({error}). Use `break ... if`.")
        }
        Refusal::InvalidPattern(error) => {
            format!("That is no regular expression: {error}. Put \\ before a special character.")
        }
        Refusal::CannotTrapInvalid => {
            "`catch nan` needs a job that `whyhang debug` has started with its recorder: in another, \
             the trap could outlive the debugger and end the job. Use `watch X if isnan(X)`."
                .into()
        }
        Refusal::Step(refusal) => step(*refusal).into(),
        Refusal::Location(refusal) => locations::refusal(refusal),
        Refusal::Eval(error) => expressions::error(error),
        Refusal::Python(refusal) => python::refusal(refusal),
        Refusal::Gpu(refusal) => gpu::refusal(refusal),
    }
}

fn step(refusal: StepRefusal) -> &'static str {
    match refusal {
        StepRefusal::NoCaller => {
            "The outermost frame has no caller to return to. `continue` runs it to its end."
        }
        StepRefusal::UnknownCaller => "The caller is not known. Use `next` or a breakpoint.",
        StepRefusal::NoLines => {
            "No frame has line information. Use `continue` or `stepi`, or build with -g."
        }
        StepRefusal::UnknownWaveCaller => {
            "The wave has no known caller to return to. Use `next` or a breakpoint."
        }
        StepRefusal::WaveCannotRunTo => {
            "A wave cannot run to a place. Use `tbreak` and `continue`."
        }
        StepRefusal::NoKernelLines => {
            "The kernel has no line information here. Build it with -g, or use `stepi`."
        }
    }
}

/// It follows a colon.
pub fn loss(loss: &Loss) -> String {
    match loss {
        Loss::CannotAttach(reason) => gaps::explain(reason).to_string(),
        Loss::NoProcess => "no process was found for it. `whyhang attach` says more".into(),
        Loss::NoAgent { host, reason } => {
            let why = gaps::explain(reason).why;
            format!("no agent is on {host}: {why}. Try --rsh")
        }
        Loss::HostLost { host, reason } => {
            let why = gaps::explain(reason).why;
            format!("{host} is lost: {why}. Its ranks run on")
        }
    }
}
