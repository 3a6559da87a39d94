//! A job that whyhang starts itself, for `run` or `debug`.

mod command_line;
pub(super) mod preparation;
pub(super) mod process;
mod recorder;
pub mod signals;
mod terminal;

use std::ffi::OsString;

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
}
