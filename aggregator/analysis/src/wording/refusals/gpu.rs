//! Refusals and notes about GPUs, in ROCgdb's words where it has some.

use whyhang_model::debug::{GpuRefusal, Note};
use whyhang_model::gap::Reason;

use crate::wording::gaps;

pub fn waves_unreachable(reason: &Reason) -> String {
    format!("The waves are out of reach: {}", gaps::explain(reason))
}

pub fn refusal(refusal: &GpuRefusal) -> String {
    match refusal {
        GpuRefusal::NoRuntime => "The rank has not loaded AMD's GPU runtime.".into(),
        GpuRefusal::Unreachable(reason) => waves_unreachable(reason),
        GpuRefusal::WaveVariables => {
            "The current thread is a wave, whose variables whyhang cannot read. \
             `thread 1` goes to the host's."
                .into()
        }
        GpuRefusal::ConditionNeedsVariables => {
            "A wave's variables cannot be read, so a condition in a kernel may use only $rank."
                .into()
        }
        GpuRefusal::UnsafeLocking { architecture } => format!(
            "Scheduler locking halts new waves as they are launched, and before gfx90a that can \
             deadlock the device. This GPU is a {architecture}. \
             Step with `set scheduler-locking off`."
        ),
        GpuRefusal::InvalidPattern { pattern, message } => format!(
            "`{pattern}` is no regular expression: {message}. Escape special characters with \\."
        ),
    }
}

/// It may have several lines.
pub fn note(note: &Note) -> String {
    match note {
        Note::WaveListCut { limit } => {
            format!("Only {limit} waves are listed. `bt` counts them all.")
        }
        Note::WavesUnreachable(reason) => waves_unreachable(reason),
        Note::WavesRunOn => "Its waves run on meanwhile, past all breakpoints.".into(),
        Note::Architecture(name) => {
            format!("The target architecture is set to \"auto\" (currently \"{name}\").")
        }
        Note::NoneActive(listing, Some(ids)) => {
            format!("No active {} match '{ids}'.", listing.noun())
        }
        Note::NoneActive(listing, None) => format!("No {} are currently active.", listing.noun()),
        Note::QueuesFound(queues) => {
            let line = |(id, target_id): &_| format!("Queue {id} has Target Id '{target_id}'");
            Vec::from_iter(queues.iter().map(line)).join("\n")
        }
        Note::NoQueueMatches { pattern } => format!("No queues match '{pattern}'"),
    }
}
