//! A job that whyhang starts itself, for `run`, `check` or `debug`.

mod command_line;
pub(super) mod preparation;
pub(super) mod process;
mod processors;
mod recorder;
pub mod signals;
pub(super) mod streams;
mod terminal;

use std::ffi::OsString;

use whyhang_model::FaultFilter;
use whyhang_model::check::ForcedMatch;

pub use self::process::JobEnd;

/// How to start a job.
#[derive(Clone)]
pub struct JobOptions {
    pub command: Vec<OsString>,
    pub uses_recorder: bool,
    /// The recorder makes standard sends synchronous and collectives synchronising.
    pub strict: bool,
    /// The job gets the variables that let its GPUs be read.
    pub gpu: bool,
    /// The recorder makes these wildcard receives take these ranks' messages.
    pub match_order: Vec<ForcedMatch>,
    /// Set if the recorder writes traces, which are then checked.
    pub trace: Option<TraceOptions>,
}

#[derive(Clone)]
pub struct TraceOptions {
    /// The most bytes in a job's traces, if not the default.
    pub limit: Option<u64>,
    pub filter: FaultFilter,
}

impl JobOptions {
    /// The command as one would type it.
    pub fn shell_command(&self) -> String {
        shell_words(&self.command)
    }
}

pub fn shell_words(words: &[OsString]) -> String {
    let words = words.iter().map(|word| {
        let word = word.to_string_lossy();
        shlex::try_quote(&word).unwrap_or_default().into_owned()
    });
    Vec::from_iter(words).join(" ")
}
